//! Sizes and durations, as people type them.

use std::time::Duration;

use crate::{Result, invalid};

const SIZE_UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// Reads `1GiB`, `1 GB`, `1g`, `1.5Gi` or a number of bytes. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = || {
        let (number, unit) = number_and_unit(text)?;
        let power = match &*unit {
            "" | "b" | "byte" | "bytes" if number.contains('.') => return None,
            "" | "b" | "byte" | "bytes" => 0,
            _ => {
                let prefix = unit.strip_suffix('b').unwrap_or(&unit);
                let prefix = prefix.strip_suffix('i').unwrap_or(prefix);
                1 + ["k", "m", "g", "t", "p"].iter().position(|known| *known == prefix)?
            }
        };
        scaled(&number, 1 << (10 * power))
    };
    bytes().ok_or_else(|| {
        invalid(format!("{text:?} is not a size; write it like 512MiB, 1.5GiB or 4g"))
    })
}

/// Spells a size for people, to two decimals: `1.5 GiB`.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(SIZE_UNITS.len() - 1);
    let number = format!("{:.2}", bytes as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {}", number.trim_end_matches('0').trim_end_matches('.'), SIZE_UNITS[power])
}

/// Reads `250ms`, `30 s`, `1.5min`, `1h30m` or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let nanoseconds = || {
        let mut rest = text.trim();
        let mut sum = 0u64;
        loop {
            let unit_at = rest.find(char::is_alphabetic).unwrap_or(rest.len());
            let next = rest[unit_at..].find(|letter: char| letter.is_ascii_digit());
            let (part, tail) = rest.split_at(next.map_or(rest.len(), |next| unit_at + next));
            let (number, unit) = number_and_unit(part)?;
            let scale = match &*unit {
                "" if rest.len() == text.trim().len() => 1_000_000_000,
                "ns" => 1,
                "us" | "µs" => 1_000,
                "ms" => 1_000_000,
                "s" | "sec" | "secs" | "second" | "seconds" => 1_000_000_000,
                "m" | "min" | "mins" | "minute" | "minutes" => 60_000_000_000,
                "h" | "hr" | "hour" | "hours" => 3_600_000_000_000,
                "d" | "day" | "days" => 86_400_000_000_000,
                _ => return None,
            };
            sum = sum.checked_add(scaled(&number, scale)?)?;
            if tail.is_empty() {
                return Some(sum);
            }
            rest = tail;
        }
    };
    nanoseconds().map(Duration::from_nanos).ok_or_else(|| {
        invalid(format!("{text:?} is not a duration; write it like 500ms, 30s or 2min"))
    })
}

fn number_and_unit(text: &str) -> Option<(String, String)> {
    let text = text.trim();
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.' || letter == '_';
    let (number, unit) = text.split_at(text.find(|at| !is_numeric(at)).unwrap_or(text.len()));
    let has_digit = number.contains(|letter: char| letter.is_ascii_digit());
    has_digit.then(|| (number.replace('_', ""), unit.trim().to_lowercase()))
}

/// A decimal number times `scale`, in integers so that large sizes stay exact.
fn scaled(number: &str, scale: u128) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(scale)? / divisor).try_into().ok()
}
