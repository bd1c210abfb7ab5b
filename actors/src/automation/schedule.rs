//! When a rule is due.

use croner::{Cron, errors::CronError, parser::CronParser};
use jiff::{
    SignedDuration, Span, SpanRelativeTo, Timestamp,
    civil::{Time, Weekday},
    tz::TimeZone,
};
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};
use troupe_core::named_enum;

const LONGEST_SECONDS: i64 = 366 * 24 * 3600;
/// The most times that are walked through at once.
const WALKED_TIMES: usize = 500;

const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

named_enum! {
    /// The ways to type a schedule.
    pub enum ScheduleKind { At = "at", Every = "every", Daily = "daily", Weekly = "weekly", Cron = "cron" }
}

/// Why typed text is no schedule. Each variant holds the text.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error("`{0}` is not a duration from 1s to 366d, such as 2s, 15m or 6h")]
    Duration(String),
    #[error("`{0}` is not a time of day, such as 09:30")]
    TimeOfDay(String),
    #[error("`{0}` is not a time, such as 2027-03-01T09:00")]
    Time(String),
    #[error("`{0}` is not a day and a time, such as mon,09:30")]
    Weekday(String),
    #[error("`{typed}` is not a cron expression: {fault}")]
    Cron { typed: String, fault: String },
    #[error("`{0}` never comes, or has passed")]
    Never(String),
}

/// When a rule is due.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Schedule {
    At(Timestamp),
    /// It keeps its pace when the clocks change.
    Every {
        seconds: u32,
        from: Timestamp,
    },
    Daily(Time),
    /// The day counts from Monday, at 0.
    Weekly(i8, Time),
    Cron(String),
}

/// Reads a duration such as `2s`, `15m`, `6h`, `1d` or `1h30m`.
pub fn parse_duration(typed: &str) -> Result<Duration, ScheduleError> {
    let span = typed.trim().to_lowercase().parse::<Span>();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match duration.map(|duration| duration.as_secs()) {
        Ok(seconds @ 1..=LONGEST_SECONDS) => Ok(Duration::from_secs(seconds.unsigned_abs())),
        _ => Err(ScheduleError::Duration(typed.into())),
    }
}

fn parse_time_of_day(typed: &str) -> Result<Time, ScheduleError> {
    let read = || {
        let (hour, minute) = typed.split_once([':', '：'])?;
        Time::new(hour.trim().parse().ok()?, minute.trim().parse().ok()?, 0, 0).ok()
    };
    read().ok_or_else(|| ScheduleError::TimeOfDay(typed.into()))
}

/// Reads an instant, a date and time in `zone` or a zone that it names, or the next time of day.
fn parse_instant(typed: &str, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    let in_zone = || {
        let pieces = jiff::fmt::temporal::Pieces::parse(typed).ok()?;
        let named = pieces.to_time_zone().ok()?;
        let zone = named.as_ref().unwrap_or(zone);
        zone.to_timestamp(typed.parse().ok()?).ok()
    };
    let time_of_day = || Schedule::Daily(parse_time_of_day(typed).ok()?).next(now, zone);
    typed.parse().ok().or_else(in_zone).or_else(time_of_day)
}

/// Reads the start of an English name, or a Chinese one. Monday is 0.
fn parse_weekday(typed: &str) -> Option<i8> {
    let lowercase = typed.to_lowercase();
    if typed.len() >= 2
        && let Some(day) = DAYS.iter().position(|name| name.starts_with(&lowercase))
    {
        return Some(day as i8);
    }
    let last = typed.chars().last()?;
    let day = "一二三四五六日天".chars().position(|name| name == last)?;
    Some(day.min(6) as i8)
}

/// The first `time` of a day after `after`, on the weekday that is `wanted` or on any.
fn next_time_of_day(
    time: Time,
    wanted: Option<Weekday>,
    after: Timestamp,
    zone: &TimeZone,
) -> Option<Timestamp> {
    let yesterday = zone.to_datetime(after).date().yesterday().ok();
    std::iter::successors(yesterday, |day| day.tomorrow().ok())
        .take(10)
        .filter(|day| wanted.is_none_or(|wanted| day.weekday() == wanted))
        .filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok())
        .find(|time| *time > after)
}

/// It takes `0/10` for `0-59/10`, as most crons do.
fn parse_cron(expression: &str) -> Result<Cron, CronError> {
    CronParser::builder()
        .sloppy_ranges(true)
        .build()
        .parse(expression)
}

/// Times of day follow the rule of [`Schedule::next`]. An expression for every hour keeps its pace instead.
fn next_of_cron(expression: &str, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    /// More than the clocks are ever moved.
    const MARGIN: SignedDuration = SignedDuration::from_hours(3);
    let cron = parse_cron(expression).ok()?;
    let start = Timestamp::from_second(after.as_second()).ok()?;
    let fields: Vec<&str> = expression.split_whitespace().collect();
    let hours = fields.get(if fields.len() > 5 { 2 } else { 1 });
    if expression == "@hourly"
        || hours.is_some_and(|hours| ["*", "*/1", "0/1", "0-23"].contains(hours))
    {
        let times = cron
            .iter_after(start.to_zoned_datetime(zone.clone()))
            .take(100);
        return times
            .map(|time| time.timestamp())
            .find(|time| *time > after);
    }
    // A skipped time comes later than some that follow it on the clock, so near a change the margin is searched.
    let is_near_change =
        |time: Timestamp| zone.to_offset(time - MARGIN) != zone.to_offset(time + MARGIN);
    let margin = if is_near_change(after) {
        MARGIN
    } else {
        SignedDuration::ZERO
    };
    let clock = zone
        .to_datetime(start)
        .checked_sub(margin)
        .ok()?
        .to_zoned_datetime(TimeZone::UTC)
        .ok()?;
    let times = cron
        .iter_after(clock)
        .map_while(|time| zone.to_timestamp(time.datetime()).ok());
    let mut times = times.filter(|time| *time > after);
    let first = times.next()?;
    if !is_near_change(first) {
        return Some(first);
    }
    times
        .take_while(|time| *time < first + MARGIN)
        .chain([first])
        .min()
}

impl Schedule {
    /// Reads a schedule as a person typed it. One that never comes after `now` is refused.
    pub fn parse(
        kind: ScheduleKind,
        typed: &str,
        zone: &TimeZone,
        now: Timestamp,
    ) -> Result<Self, ScheduleError> {
        let typed = typed.trim();
        let schedule = match kind {
            ScheduleKind::At => {
                let instant = parse_instant(typed, zone, now);
                Self::At(instant.ok_or_else(|| ScheduleError::Time(typed.into()))?)
            }
            ScheduleKind::Every => Self::Every {
                seconds: parse_duration(typed)?.as_secs() as u32,
                from: Timestamp::from_second(now.as_second()).unwrap_or(now),
            },
            ScheduleKind::Daily => Self::Daily(parse_time_of_day(typed)?),
            ScheduleKind::Weekly => {
                let (day, time) = typed.split_once([',', '，', ' ']).unwrap_or((typed, ""));
                let day = parse_weekday(day).ok_or_else(|| ScheduleError::Weekday(typed.into()))?;
                Self::Weekly(day, parse_time_of_day(time)?)
            }
            ScheduleKind::Cron => {
                if let Err(fault) = parse_cron(typed) {
                    return Err(ScheduleError::Cron {
                        typed: typed.into(),
                        fault: fault.to_string(),
                    });
                }
                Self::Cron(typed.into())
            }
        };
        if schedule.next(now, zone).is_none() {
            return Err(ScheduleError::Never(typed.into()));
        }
        Ok(schedule)
    }

    /// The first time after `after`. A time of day that the clocks skip comes as much later, and one that
    /// they repeat comes the first time only.
    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::At(time) => (*time > after).then_some(*time),
            Self::Every { seconds, from } => {
                let period = i64::from(*seconds).max(1);
                let periods = (after.as_second() - from.as_second()).div_euclid(period) + 1;
                Timestamp::from_second(from.as_second() + periods * period).ok()
            }
            Self::Daily(time) => next_time_of_day(*time, None, after, zone),
            Self::Weekly(day, time) => {
                let day = Weekday::from_monday_zero_offset(*day).ok()?;
                next_time_of_day(*time, Some(day), after, zone)
            }
            Self::Cron(expression) => next_of_cron(expression, after, zone),
        }
    }

    /// The last `most` times in `after..=until`.
    pub fn due(
        &self,
        mut after: Timestamp,
        until: Timestamp,
        zone: &TimeZone,
        most: usize,
    ) -> Vec<Timestamp> {
        // A fast rule after a long sleep has too many to walk through, so the window is halved towards its end.
        loop {
            let times: Vec<Timestamp> =
                std::iter::successors(self.next(after, zone), |time| self.next(*time, zone))
                    .take_while(|time| *time <= until)
                    .take(WALKED_TIMES)
                    .collect();
            if times.len() < WALKED_TIMES {
                return times[times.len().saturating_sub(most)..].to_vec();
            }
            let middle = after + until.duration_since(after) / 2;
            after = if self.next(middle, zone).is_some_and(|time| time <= until) {
                middle
            } else {
                times[times.len() - most.min(400)]
            };
        }
    }
}

impl Schedule {
    pub fn kind(&self) -> ScheduleKind {
        match self {
            Self::At(_) => ScheduleKind::At,
            Self::Every { .. } => ScheduleKind::Every,
            Self::Daily(_) => ScheduleKind::Daily,
            Self::Weekly(..) => ScheduleKind::Weekly,
            Self::Cron(_) => ScheduleKind::Cron,
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(time) => write!(f, "once at {time}"),
            Self::Every { seconds, .. } => write!(
                f,
                "every {:#}",
                SignedDuration::from_secs((*seconds).into())
            ),
            Self::Daily(time) => write!(f, "daily at {}", time.strftime("%H:%M")),
            Self::Weekly(day, time) => {
                write!(
                    f,
                    "each {} at {}",
                    DAYS.get(*day as usize).unwrap_or(&"week"),
                    time.strftime("%H:%M")
                )
            }
            Self::Cron(expression) => write!(f, "cron {expression}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin() -> (TimeZone, Timestamp) {
        (
            TimeZone::get("Europe/Berlin").unwrap(),
            "2030-01-01T00:00:00Z".parse().unwrap(),
        )
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        let (zone, now) = berlin();
        for (kind, typed, first) in [
            ("at", "2030-03-01T09:00", "2030-03-01T08:00:00Z"),
            ("at", "2030-03-01T09:00[Asia/Tokyo]", "2030-03-01T00:00:00Z"),
            ("weekly", "星期天，9：00", "2030-01-06T08:00:00Z"),
            ("every", " 1D12h", "2030-01-02T12:00:00Z"),
        ] {
            assert_eq!(
                Schedule::parse(kind.parse().unwrap(), typed, &zone, now)
                    .unwrap()
                    .next(now, &zone)
                    .unwrap()
                    .to_string(),
                first
            );
        }
    }

    fn firings(expression: &str, after: &str, count: usize) -> Vec<String> {
        let (zone, now) = berlin();
        let schedule = Schedule::parse(ScheduleKind::Cron, expression, &zone, now).unwrap();
        let times = std::iter::successors(Some(after.parse().unwrap()), |time| {
            schedule.next(*time, &zone)
        });
        times
            .skip(1)
            .take(count)
            .map(|time| time.strftime("%d %R").to_string())
            .collect()
    }

    #[test]
    fn a_step_may_start_from_a_number() {
        assert_eq!(
            firings("5/30 * * * *", "2030-01-01T00:00Z", 2),
            ["01 00:05", "01 00:35"]
        );
    }

    #[test]
    fn each_time_of_day_comes_once_when_the_clocks_change() {
        assert_eq!(
            firings("30 2,14 * * *", "2030-03-30T20:00Z", 3),
            ["31 01:30", "31 12:30", "01 00:30"]
        );
        assert_eq!(
            firings("30 2,14 * * *", "2030-10-26T20:00Z", 3),
            ["27 00:30", "27 13:30", "28 01:30"]
        );
    }

    #[test]
    fn every_hour_keeps_its_pace_when_the_clocks_go_back() {
        assert_eq!(
            firings("30 * * * *", "2030-10-27T00:00Z", 3),
            ["27 00:30", "27 01:30", "27 02:30"]
        );
    }

    #[test]
    fn whatever_parses_moves_forward_and_its_last_due_times_are_found() {
        let (zone, now) = berlin();
        let until = now + SignedDuration::from_hours(3);
        let samples = [
            "2030-01-01T02:00[UTC]",
            "1h30m",
            "7s",
            "02:30",
            "tue,02:30",
            "*/5 1-3 * * 1-5",
        ];
        for typed in troupe_mangle::mangled(&samples, 600) {
            for kind in ScheduleKind::ALL {
                let Ok(schedule) = Schedule::parse(*kind, &typed, &zone, now) else {
                    continue;
                };
                let times = std::iter::successors(schedule.next(now, &zone), |time| {
                    schedule.next(*time, &zone)
                });
                let all: Vec<_> = times.take_while(|time| *time <= until).collect();
                assert!(all.is_sorted_by(|a, b| a < b), "{typed:?}");
                assert!(all.iter().all(|time| *time > now), "{typed:?}");
                assert_eq!(
                    schedule.due(now, until, &zone, 20),
                    all[all.len().saturating_sub(20)..],
                    "{typed:?}"
                );
            }
        }
    }
}
