mod budget;
mod config;
mod fleet;
mod prevention;
mod rota;
mod select;

use std::path::Path;

use racewatch_daemon::config::Config;

fn parse(text: &str) -> Result<Config, String> {
    let read = |path: &Path| Ok(if path.ends_with("bad.supp") { "rice:x" } else { "race:stats" }.into());
    Config::parse(text, Path::new("/etc/racewatch"), read).map_err(|error| format!("{error:#}"))
}
