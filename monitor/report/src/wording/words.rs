//! Names, numbers and times as a reader wants them.

use std::time::{Duration, UNIX_EPOCH};

/// The end of the year 9999, after which RFC 3339 has no dates.
const LAST_SECOND: u64 = 253_402_300_799;

/// Whether it could drive a terminal, forge a line, or hide or reorder the text around it.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
        )
}

/// Escapes what is unprintable.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// At most `width` characters of `text`, and dots if there were more.
pub fn clipped(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

/// `1,840`
pub fn number(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", number(value / 1000), value % 1000) }
}

/// `1 watch`, `1,840 watches`
pub fn counted(value: u64, one: &str, many: &str) -> String {
    format!("{} {}", number(value), if value == 1 { one } else { many })
}

/// `0.4 ms`, `840 ms`, `12.5 s`, `3 min 20 s`
pub fn time(ms: f64) -> String {
    match ms {
        ..9.95 if ms.fract() != 0.0 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        ..59_950.0 => format!("{:.1} s", ms / 1000.0),
        _ => clock((ms / 1000.0).round() as u64),
    }
}

/// `12 s`, `3 min 20 s`, `26 h 5 min`
pub fn clock(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// `2023-11-14T22:13:20Z`
pub fn timestamp(unix_seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_seconds.min(LAST_SECOND))).to_string()
}

/// `2023-11-14 22:13 UTC`
pub fn date(unix_seconds: u64) -> String {
    let timestamp = timestamp(unix_seconds);
    format!("{} {} UTC", &timestamp[..10], &timestamp[11..16])
}

/// A share that went through a fraction prints as it was typed: 0.7%, not 0.7000000000000001%.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_change_unit_where_rounding_would_carry() {
        let shown = [0.0, 0.42, 7.0, 840.0, 999.7, 12_540.0, 59_990.0, 200_000.0, 93_900_000.0].map(time);
        assert_eq!(
            shown,
            ["0 ms", "0.4 ms", "7 ms", "840 ms", "1.0 s", "12.5 s", "1 min 0 s", "3 min 20 s", "26 h 5 min"]
        );
    }

    #[test]
    fn any_second_has_a_date() {
        assert_eq!([1_700_000_000, u64::MAX].map(date), ["2023-11-14 22:13 UTC", "9999-12-31 23:59 UTC"]);
    }

    #[test]
    fn numbers_are_grouped() {
        assert_eq!([999, 1000, 12_003_040].map(number), ["999", "1,000", "12,003,040"]);
    }
}
