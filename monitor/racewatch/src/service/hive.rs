//! `hive`: the server, the upload of debug files, and the process in which the server reads them.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use racewatch_code::Image;
use racewatch_daemon::config::read;
use racewatch_daemon::fleet::{Client, Endpoint, Token};
use racewatch_hive::debug_files::{self, Contents};
use racewatch_report::text::printable;
use racewatch_symbols::DebugSearch;

use crate::cli::DebugOptions;
use crate::output::Output;
use crate::session::Library;

const MAX_ANSWER_BYTES: u64 = 2 << 30;

#[derive(Args)]
pub struct HiveOptions {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run the server. SIGHUP reads the tokens and the certificate again
    Serve(ServeOptions),
    /// Give a hive unstripped binaries or debug files, with which it explains the findings of stripped hosts
    #[command(mut_arg("hive", |hive| hive.required(true)))]
    Upload {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Explain the finding on stdin, for the server
    #[command(hide = true)]
    Explain {
        folder: PathBuf,
        #[command(flatten)]
        debug: DebugOptions,
    },
}

#[derive(Args)]
struct ServeOptions {
    /// An address and a port. Any but loopback needs the token files
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:10096", value_parser = address)]
    listen: SocketAddr,
    /// An SQLite file, or postgres://USER:PASSWORD@HOST/NAME for any number of replicas
    #[arg(
        long,
        value_name = "PATH|URL",
        default_value = "hive.db",
        env = "RACEWATCH_DATABASE",
        hide_env_values = true
    )]
    database: String,
    /// Reach PostgreSQL over TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    database_ca_file: Option<PathBuf>,
    /// The tokens with which hosts may report, one a line
    #[arg(long, value_name = "FILE", requires = "operator_token_file")]
    host_token_file: Option<PathBuf>,
    /// The tokens with which operators may read, mute and upload, one a line
    #[arg(long, value_name = "FILE", requires = "host_token_file")]
    operator_token_file: Option<PathBuf>,
    /// Serve HTTPS, with this PEM certificate and its chain
    #[arg(long, value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    #[command(flatten)]
    debug: DebugOptions,
}

/// How an operator reaches a hive.
#[derive(Args)]
pub struct Remote {
    /// The hive, such as https://hive.example:10096
    #[arg(long, value_name = "URL", value_parser = |url: &str| Endpoint::new(url))]
    pub hive: Option<Endpoint>,
    /// The file with an operator's token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust the authorities in this PEM file, in place of the public ones
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.trim().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    first.ok_or("give an address and a port, such as 127.0.0.1:10096 or 0.0.0.0:10096")
}

impl Remote {
    /// None if no hive is named.
    pub fn client(&self) -> Result<Option<Client>> {
        let Some(mut endpoint) = self.hive.clone() else {
            anyhow::ensure!(self.token_file.is_none() && self.ca_file.is_none(), "name the hive too, with --hive URL");
            return Ok(None);
        };
        endpoint.token = self.token_file.as_deref().map(Token::load).transpose()?.into_iter().flatten().next();
        if let Some(path) = &self.ca_file {
            endpoint.trust(read(path)?).with_context(|| path.display().to_string())?;
        }
        Ok(Some(Client::new(endpoint, MAX_ANSWER_BYTES)))
    }
}

pub fn hive(options: &HiveOptions) -> Result<ExitCode> {
    match &options.action {
        Action::Serve(options) => {
            let DebugSearch { debug_dirs, debuginfod, .. } = options.debug.search();
            racewatch_hive::serve(racewatch_hive::Settings {
                listen: options.listen,
                database: options.database.clone(),
                database_ca_file: options.database_ca_file.clone(),
                token_files: options.host_token_file.clone().zip(options.operator_token_file.clone()),
                tls_files: options.tls_cert_file.clone().zip(options.tls_key_file.clone()),
                debug_dirs,
                debuginfod,
            })?
        }
        Action::Upload { files, remote } => {
            let client = remote.client()?.context("name the hive with --hive URL")?;
            let failure = |path: &Path| format!("cannot upload {} to {}", path.display(), client.url());
            files.iter().try_for_each(|path| upload(&client, path).with_context(|| failure(path)))?
        }
        Action::Explain { folder, debug } => explain(folder, debug.search())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn upload(client: &Client, path: &Path) -> Result<()> {
    let image = Image::open(File::open(path)?)?;
    let build_id = image.build_id().context("it has no build ID; link it with -Wl,--build-id")?.0.clone();
    let has_debug_info = image.section_size(".debug_info").is_some_and(|size| size > 0);
    let has_code = image.section_size(".text").is_some_and(|size| size > 0);
    let what = match (has_code, has_debug_info) {
        (true, true) => "code and debug information",
        (true, false) => "code only; upload its debug file too",
        (false, true) => "debug information; to name heap fields, upload the binary too",
        (false, false) => anyhow::bail!("it has neither code nor debug information"),
    };
    debug_files::upload(client, File::open(path)?, Contents { build_id: build_id.clone(), has_code, has_debug_info })?;
    Output::Stdout.write(&format!("Uploaded {} for build {build_id}: {what}.\n", printable(&path.to_string_lossy())))
}

/// The paths in a finding and in a debug file are another machine's, so they are looked for in an empty folder.
fn explain(folder: &Path, mut search: DebugSearch) -> Result<()> {
    racewatch_daemon::become_worker()?;
    search.debug_dirs.insert(0, folder.join("debug"));
    (search.root, search.debuginfod_cache) = (folder.join("root"), Some(folder.join("downloads")));
    std::fs::create_dir_all(&search.root)?;
    let mut finding = serde_json::from_reader(io::stdin().lock())?;
    if let Some(id) = Library::new(search).explain(&mut finding) {
        finding.id = id;
    }
    Output::Stdout.write(&serde_json::to_string(&finding)?)
}
