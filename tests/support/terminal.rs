//! The binary on a pseudo-terminal, with an emulator to read the screen.

use super::{Running, Stage};
use parking_lot::Mutex;
use std::{
    fs::File,
    io::{Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    sync::Arc,
    time::{Duration, Instant},
};

/// troupe on a terminal of its own.
pub struct Terminal {
    pub process: Running,
    keyboard: File,
    screen: Arc<Mutex<Screen>>,
}

struct Screen {
    emulator: vt100::Parser,
    /// Every byte that troupe has written.
    raw: Vec<u8>,
}

/// A new pseudo-terminal: the test's end, and the program's.
fn open_pty() -> (File, OwnedFd) {
    let keyboard = File::options()
        .read(true)
        .write(true)
        .open("/dev/ptmx")
        .unwrap();
    // SAFETY: both calls take an open descriptor, and the second returns a new one that nothing else owns.
    let line = unsafe {
        libc::unlockpt(keyboard.as_raw_fd());
        OwnedFd::from_raw_fd(libc::ioctl(
            keyboard.as_raw_fd(),
            libc::TIOCGPTPEER,
            libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC,
        ))
    };
    rustix::termios::tcsetwinsize(&keyboard, size(80, 40)).unwrap();
    (keyboard, line)
}

/// Makes standard input the controlling terminal of a new session.
fn take_terminal() -> std::io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(std::io::stdin())?;
    Ok(())
}

/// Draws `output` on the screen until it ends.
fn draw(mut output: File, screen: &Mutex<Screen>) {
    let mut buffer = [0; 65_536];
    while let Ok(bytes @ 1..) = output.read(&mut buffer) {
        let mut screen = screen.lock();
        screen.emulator.process(&buffer[..bytes]);
        screen.raw.extend_from_slice(&buffer[..bytes]);
    }
}

impl Terminal {
    pub fn open(stage: &Stage, arguments: &[&str]) -> Self {
        let (keyboard, line) = open_pty();
        let mut command = stage.command(arguments);
        command
            .stdin(line.try_clone().unwrap())
            .stdout(line.try_clone().unwrap())
            .stderr(line);
        // SAFETY: `take_terminal` only makes system calls.
        unsafe { command.pre_exec(take_terminal) };
        let screen = Arc::new(Mutex::new(Screen {
            emulator: vt100::Parser::new(40, 80, 0),
            raw: Vec::new(),
        }));
        let output = keyboard.try_clone().unwrap();
        let shared = screen.clone();
        std::thread::spawn(move || draw(output, &shared));
        Self {
            process: Running(command.spawn().unwrap()),
            keyboard,
            screen,
        }
    }

    /// What is on the screen now.
    pub fn text(&self) -> String {
        self.screen.lock().emulator.screen().contents()
    }

    /// All that was written, with its control sequences.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().raw).into_owned()
    }

    /// Waits until `text` is on the screen.
    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        let began = Instant::now();
        while !self.text().contains(text) {
            assert!(
                began.elapsed() < Duration::from_secs(60),
                "{text:?} is not on the screen:\n{}",
                self.text()
            );
            std::thread::sleep(Duration::from_millis(15));
        }
        self
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.screen
            .lock()
            .emulator
            .screen_mut()
            .set_size(rows, columns);
        rustix::termios::tcsetwinsize(&self.keyboard, size(columns, rows)).unwrap();
        self
    }

    pub fn cursor_column(&self) -> u16 {
        self.screen.lock().emulator.screen().cursor_position().1
    }

    /// Whether the terminal echoes and reads by lines, as it did before troupe started.
    pub fn is_restored(&self) -> bool {
        use rustix::termios::LocalModes;
        rustix::termios::tcgetattr(&self.keyboard)
            .unwrap()
            .local_modes
            .contains(LocalModes::ECHO | LocalModes::ICANON)
    }
}

fn size(ws_col: u16, ws_row: u16) -> rustix::termios::Winsize {
    rustix::termios::Winsize {
        ws_row,
        ws_col,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}
