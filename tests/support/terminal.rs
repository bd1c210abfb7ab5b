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

pub struct Terminal {
    pub process: Running,
    keyboard: File,
    screen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl Terminal {
    pub fn open(stage: &Stage, arguments: &[&str]) -> Self {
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
        let mut command = stage.command(arguments);
        command
            .stdin(line.try_clone().unwrap())
            .stdout(line.try_clone().unwrap())
            .stderr(line);
        // SAFETY: the closure only makes system calls.
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::setsid()
                    .and_then(|_| rustix::process::ioctl_tiocsctty(std::io::stdin()))?)
            })
        };
        let screen = Arc::new(Mutex::new((vt100::Parser::new(40, 80, 0), Vec::new())));
        let (mut output, shared) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 65_536];
            while let Ok(bytes @ 1..) = output.read(&mut buffer) {
                let (parser, raw) = &mut *shared.lock();
                parser.process(&buffer[..bytes]);
                raw.extend_from_slice(&buffer[..bytes]);
            }
        });
        Self {
            process: Running(command.spawn().unwrap()),
            keyboard,
            screen,
        }
    }

    pub fn text(&self) -> String {
        self.screen.lock().0.screen().contents()
    }

    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().1).into_owned()
    }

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
        self.screen.lock().0.screen_mut().set_size(rows, columns);
        rustix::termios::tcsetwinsize(&self.keyboard, size(columns, rows)).unwrap();
        self
    }

    pub fn cursor_column(&self) -> u16 {
        self.screen.lock().0.screen().cursor_position().1
    }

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
