//! `manuals`: man pages and shell completions, for packages.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;

pub fn manuals(folder: &Path) -> Result<ExitCode> {
    let (man, completions) = (folder.join("man"), folder.join("completions"));
    let write = || {
        fs::create_dir_all(&man)?;
        clap_mangen::generate_to(Cli::command(), &man)?;
        fs::create_dir_all(&completions)?;
        let shells = [Shell::Bash, Shell::Zsh, Shell::Fish];
        let mut written =
            shells.into_iter().map(|it| clap_complete::generate_to(it, &mut Cli::command(), "racewatch", &completions));
        written.try_for_each(|path| path.map(drop))
    };
    write().with_context(|| format!("cannot write into {}; name a writable folder", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
