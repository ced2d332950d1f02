//! Values with units. Each is checked as it is read, so that an error has its line.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Deserialize;

/// `0.5%` is 0.005.
pub fn fraction(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent| percent.abs() / 100.0).ok_or("give a percentage from 0% to 100% with its sign, such as 0.5%")
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Percent(pub f64);

impl TryFrom<String> for Percent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        fraction(&text).map(Self)
    }
}

/// From `LEAST_MS` milliseconds to a year.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Time<const LEAST_MS: u64>(pub Duration);

impl<const LEAST_MS: u64> TryFrom<String> for Time<LEAST_MS> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let time = humantime::parse_duration(&text);
        let time = time.map_err(|error| format!("{error}; give a number and a unit, such as 500ms, 30s or 10m"))?;
        let least = Duration::from_millis(LEAST_MS);
        let is_sane = (least..=Duration::from_secs(366 * 24 * 3600)).contains(&time);
        is_sane.then_some(Self(time)).ok_or_else(|| format!("give a time from {least:?} to a year"))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Listen(pub SocketAddr);

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| "give an IP address and a port, such as 127.0.0.1:10095 or [::1]:10095")
    }
}

/// It goes into labels, URLs and logs as it is.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.@".contains(letter));
        let is_valid = is_plain && text.len() <= 64 && text.starts_with(|first: char| first.is_ascii_alphanumeric());
        is_valid
            .then_some(Self(text))
            .ok_or("a name has up to 64 letters, digits and -_.@, and starts with a letter or digit")
    }
}
