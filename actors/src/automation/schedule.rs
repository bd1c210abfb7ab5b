//! When a rule is due.

use croner::Cron;
use jiff::{
    SignedDuration, Span, SpanRelativeTo, Timestamp,
    civil::{Time, Weekday},
    tz::TimeZone,
};
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};

const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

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

/// `2s`, `15m`, `6h`, `1d`, `1h30m`.
pub fn parse_duration(typed: &str) -> Result<Duration, String> {
    let span = typed.trim().to_lowercase().parse::<Span>().ok();
    let parsed = span
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .filter(|duration| (1..=366 * 24 * 3600).contains(&duration.as_secs()));
    parsed
        .map(|duration| Duration::from_secs(duration.as_secs().unsigned_abs()))
        .ok_or_else(|| {
            format!("`{typed}` is not a duration from 1s to 366d, such as 2s, 15m or 6h")
        })
}

fn parse_time(typed: &str) -> Result<Time, String> {
    let time = typed.split_once([':', '：']).and_then(|(hour, minute)| {
        Time::new(hour.trim().parse().ok()?, minute.trim().parse().ok()?, 0, 0).ok()
    });
    time.ok_or_else(|| format!("`{typed}` is not a time of day, such as 09:30"))
}

impl Schedule {
    /// `kind` is `at`, `every`, `daily`, `weekly` or `cron`.
    pub fn parse(kind: &str, typed: &str, zone: &TimeZone, now: Timestamp) -> Result<Self, String> {
        let typed = typed.trim();
        let schedule = match kind {
            "at" => {
                let civil = || {
                    let named = jiff::fmt::temporal::Pieces::parse(typed)
                        .ok()?
                        .to_time_zone()
                        .ok()?;
                    named
                        .as_ref()
                        .unwrap_or(zone)
                        .to_timestamp(typed.parse().ok()?)
                        .ok()
                };
                let today = || Self::Daily(parse_time(typed).ok()?).next(now, zone);
                Self::At(
                    typed
                        .parse()
                        .ok()
                        .or_else(civil)
                        .or_else(today)
                        .ok_or_else(|| {
                            format!("`{typed}` is not a time, such as 2027-03-01T09:00")
                        })?,
                )
            }
            "every" => Self::Every {
                seconds: parse_duration(typed)?.as_secs() as u32,
                from: Timestamp::from_second(now.as_second()).unwrap_or(now),
            },
            "daily" => Self::Daily(parse_time(typed)?),
            "weekly" => {
                let (day, time) = typed.split_once([',', '，', ' ']).unwrap_or((typed, ""));
                let chinese = day
                    .chars()
                    .last()
                    .and_then(|last| "一二三四五六日天".chars().position(|c| c == last))
                    .map(|day| day.min(6));
                let day = DAYS
                    .iter()
                    .position(|name| day.len() >= 2 && name.starts_with(&day.to_lowercase()))
                    .or(chinese);
                Self::Weekly(
                    day.ok_or_else(|| {
                        format!("`{typed}` is not a day and a time, such as mon,09:30")
                    })? as i8,
                    parse_time(time)?,
                )
            }
            "cron" => typed
                .parse::<Cron>()
                .map(|_| Self::Cron(typed.into()))
                .map_err(|error| format!("`{typed}` is not a cron expression: {error}"))?,
            other => {
                return Err(format!(
                    "`{other}` is not one of: at, every, daily, weekly, cron"
                ));
            }
        };
        schedule
            .next(now, zone)
            .map(|_| schedule)
            .ok_or_else(|| format!("`{typed}` never comes, or has passed"))
    }

    /// The first time after `after`. A time of day that the clocks skip comes as much later, and one that
    /// they repeat comes the first time only.
    pub fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let on_days = |time: Time, wanted: Option<Weekday>| {
            let days =
                std::iter::successors(zone.to_datetime(after).date().yesterday().ok(), |day| {
                    day.tomorrow().ok()
                })
                .take(10);
            let times = days
                .filter(|day| wanted.is_none_or(|wanted| day.weekday() == wanted))
                .filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok());
            { times }.find(|time| *time > after)
        };
        match self {
            Self::At(time) => Some(*time).filter(|time| *time > after),
            Self::Every { seconds, from } => {
                let (pace, elapsed) = (
                    i64::from(*seconds).max(1),
                    after.as_second() - from.as_second(),
                );
                Timestamp::from_second(from.as_second() + (elapsed.div_euclid(pace) + 1) * pace)
                    .ok()
            }
            Self::Daily(time) => on_days(*time, None),
            Self::Weekly(day, time) => {
                on_days(*time, Some(Weekday::from_monday_zero_offset(*day).ok()?))
            }
            Self::Cron(expression) => {
                let (cron, start) = (
                    expression.parse::<Cron>().ok()?,
                    Timestamp::from_second(after.as_second())
                        .ok()?
                        .to_zoned_datetime(zone.clone()),
                );
                cron.iter_after(start)
                    .take(100)
                    .map(|time| time.timestamp())
                    .find(|time| *time > after)
            }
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
                    .take(500)
                    .collect();
            let middle = after + until.duration_since(after) / 2;
            if times.len() < 500 {
                return times[times.len().saturating_sub(most)..].to_vec();
            }
            after = if self.next(middle, zone).is_some_and(|time| time <= until) {
                middle
            } else {
                times[times.len() - most.min(400)]
            };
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
                Schedule::parse(kind, typed, &zone, now)
                    .unwrap()
                    .next(now, &zone)
                    .unwrap()
                    .to_string(),
                first
            );
        }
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
            for schedule in ["at", "every", "daily", "weekly", "cron"]
                .map(|kind| Schedule::parse(kind, &typed, &zone, now))
            {
                let Ok(schedule) = schedule else { continue };
                let times = std::iter::successors(schedule.next(now, &zone), |time| {
                    schedule.next(*time, &zone)
                });
                let all: Vec<_> = times.take_while(|time| *time <= until).collect();
                assert!(
                    all.is_sorted_by(|a, b| a < b) && all.iter().all(|time| *time > now),
                    "{typed:?}"
                );
                assert_eq!(
                    schedule.due(now, until, &zone, 20),
                    all[all.len().saturating_sub(20)..],
                    "{typed:?}"
                );
            }
        }
    }
}
