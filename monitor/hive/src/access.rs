//! Who may do what, and how often.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use racewatch_daemon::fleet::Token;
use racewatch_daemon::http::basic_credentials;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// May report, and gets leases, lessons and the ids that are muted.
    Host,
    /// May read, mute and upload.
    Operator,
}

/// With none, everybody has both roles.
#[derive(Default)]
pub struct Tokens(Vec<(Token, Role)>);

impl Tokens {
    pub fn load(hosts: &Path, operators: &Path) -> Result<Self> {
        let (hosts, operators) = (Token::load(hosts)?, Token::load(operators)?);
        ensure!(
            hosts.iter().all(|token| !operators.contains(token)),
            "a token is in both files, so any host could read and mute all findings; give operators their own"
        );
        let hosts = hosts.into_iter().map(|token| (token, Role::Host));
        Ok(Self(hosts.chain(operators.into_iter().map(|token| (token, Role::Operator))).collect()))
    }

    pub fn are_required(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn are_guessable(&self) -> bool {
        self.0.iter().any(|(token, _)| token.is_guessable())
    }

    /// From an `Authorization` header. A browser gives the token as the password of any user.
    pub fn role(&self, header: &[u8]) -> Option<Role> {
        let bearer = header.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        let offered = bearer.map(|(_, token)| token.to_vec()).or_else(|| Some(basic_credentials(header)?.1.into()))?;
        self.0.iter().find(|(token, _)| token.is(offered.trim_ascii())).map(|(_, role)| *role)
    }
}

/// So many requests at once, and then one in so many milliseconds.
const FOR_A_HOST: (u64, u64) = (30, 200);
const FOR_ALL: (u64, u64) = (5000, 1);

/// For each sender, when it will have its whole burst again.
#[derive(Default)]
pub struct Rates {
    hosts: HashMap<String, u64>,
    all: u64,
}

fn take(rested: &mut u64, (burst, period): (u64, u64), now: u64) -> bool {
    let later = now.max(*rested) + period;
    (later <= now + burst * period).then(|| *rested = later).is_some()
}

impl Rates {
    /// `now` is in milliseconds, and never goes back.
    pub fn admit(&mut self, host: &str, now: u64) -> bool {
        take(self.hosts.entry(host.into()).or_default(), FOR_A_HOST, now) && take(&mut self.all, FOR_ALL, now)
    }

    pub fn forget_the_rested(&mut self, now: u64) {
        self.hosts.retain(|_, rested| *rested > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_floods_gets_its_rate_and_takes_nothing_from_others() {
        let mut rates = Rates::default();
        let flood = (0..100_000).filter(|n| rates.admit("loud", n / 10)).count();
        assert_eq!(flood, 30 + 49);
        assert!(rates.admit("quiet", 10_000));
        assert_eq!((0..9000).filter(|n| rates.admit(&n.to_string(), 20_000)).count(), 5000);
        rates.forget_the_rested(21_000);
        assert!(rates.hosts.is_empty());
    }
}
