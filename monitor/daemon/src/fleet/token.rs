//! The secrets with which hosts and operators prove themselves to a hive.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};

const MAX_BYTES: usize = 4096;

#[derive(Clone, PartialEq)]
pub struct Token(String);

impl Token {
    pub fn load(path: &Path) -> Result<Vec<Self>> {
        Self::parse(&crate::config::read(path)?).with_context(|| path.display().to_string())
    }

    /// One token a line, and at least one. A hive accepts them all, and a client sends the first.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        let tokens: Vec<_> = lines.filter(|line| !line.is_empty()).map(|line| Self(line.into())).collect();
        const REMEDY: &str = "make one with `openssl rand -hex 32`";
        ensure!(!tokens.is_empty(), "the file holds no token; {REMEDY}");
        let is_plain = |token: &Self| token.0.len() <= MAX_BYTES && token.0.bytes().all(|it| matches!(it, b' '..=b'~'));
        ensure!(tokens.iter().all(is_plain), "a token is a line of up to {MAX_BYTES} ASCII characters; {REMEDY}");
        Ok(tokens)
    }

    /// Digests are compared, so the time that this takes says nothing about the token.
    pub fn is(&self, offered: &[u8]) -> bool {
        digest(&SHA256, self.0.as_bytes()).as_ref() == digest(&SHA256, offered).as_ref()
    }

    pub fn is_guessable(&self) -> bool {
        self.0.len() < 16
    }

    pub(super) fn header(&self) -> String {
        format!("Bearer {}", self.0)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}
