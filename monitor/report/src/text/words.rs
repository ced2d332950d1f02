//! Names, numbers and times as a reader wants them.

/// Escapes whatever could drive a terminal, forge a line, or hide or reorder the text around it.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let invisible = matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
        );
        if invisible || character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// `1,840`
pub(super) fn number(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", number(value / 1000), value % 1000) }
}

/// `1 watch`, `1,840 watches`
pub(super) fn counted(value: u64, one: &str, many: &str) -> String {
    format!("{} {}", number(value), if value == 1 { one } else { many })
}

/// `0.4 ms`, `840 ms`, `12.5 s`, `3 min 20 s`
pub(super) fn time(ms: f64) -> String {
    match ms {
        ..9.95 if ms.fract() != 0.0 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        ..59_950.0 => format!("{:.1} s", ms / 1000.0),
        _ => clock((ms / 1000.0).round() as u64),
    }
}

/// `12 s`, `3 min 20 s`, `26 h 5 min`
pub(super) fn clock(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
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
    fn numbers_are_grouped() {
        assert_eq!([999, 1000, 12_003_040].map(number), ["999", "1,000", "12,003,040"]);
    }
}
