//! A PostgreSQL server, for any number of replicas.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use postgres::config::{Host, SslMode};
use postgres::types::{ToSql, Type};
use postgres::{Client, Config, Statement};
use racewatch_daemon::http::{certificates, crypto};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Cell, Connection, Dialect, Param, Row};

const PATIENCE: Duration = Duration::from_secs(5);
/// A replica that hangs or is cut off must not keep its locks.
const SETTINGS: &str = "SET statement_timeout = '50s'; SET idle_in_transaction_session_timeout = '20s'";

pub struct Server {
    config: Config,
    tls: MakeRustlsConnect,
}

pub struct Session {
    client: Client,
    prepared: HashMap<&'static str, Statement>,
}

impl Server {
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self> {
        let example = "give a URL such as postgres://racewatch@db.example/racewatch?sslmode=require";
        let mut config: Config = url.parse().context(example)?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(PATIENCE);
        }
        config.application_name("racewatch").tcp_user_timeout(4 * PATIENCE).keepalives_idle(4 * PATIENCE);
        config.keepalives_interval(PATIENCE);
        // A certificate is always checked, and the one that Debian makes for a new server would fail.
        if config.get_ssl_mode() == SslMode::Prefer {
            config.ssl_mode(if ca_file.is_some() { SslMode::Require } else { SslMode::Disable });
        }
        let mut roots = RootCertStore::empty();
        match ca_file {
            Some(path) => certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate))?,
            None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        }
        let tls = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth()) })
    }

    pub fn name(&self) -> String {
        let host = self.config.get_hosts().first().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        });
        format!("{} at {}", self.config.get_dbname().unwrap_or("PostgreSQL"), host.unwrap_or_default())
    }

    pub fn connect(&self) -> Result<Session> {
        let mut client = self.config.connect(self.tls.clone())?;
        client.batch_execute(SETTINGS)?;
        Ok(Session { client, prepared: HashMap::new() })
    }
}

impl Connection for Session {
    fn query(&mut self, statement: Cow<'static, str>, params: &[Param]) -> Result<Vec<Row>> {
        let typed = |param: &Param<'_>| -> Type {
            match param {
                Param::Number(_) => Type::INT8,
                Param::Text(_) => Type::TEXT,
                Param::Bytes(_) => Type::BYTEA,
            }
        };
        let prepared = match self.prepared.get(&*statement) {
            Some(prepared) => prepared.clone(),
            None => self.client.prepare_typed(&statement, &params.iter().map(typed).collect::<Vec<_>>())?,
        };
        if let Cow::Borrowed(statement) = statement {
            self.prepared.insert(statement, prepared.clone());
        }
        let values = params.iter().map(|param| match *param {
            Param::Number(number) => Box::new(number as i64) as Box<dyn ToSql + Sync>,
            Param::Text(text) => Box::new(text),
            Param::Bytes(bytes) => Box::new(bytes),
        });
        let values: Vec<_> = values.collect();
        let rows = self.client.query(&prepared, &values.iter().map(|value| &**value).collect::<Vec<_>>())?;
        let cell = |row: &postgres::Row, column: usize| match *row.columns()[column].type_() {
            Type::INT8 => row.try_get(column).map(Cell::Number),
            Type::TEXT => row.try_get(column).map(|text: String| Cell::Bytes(text.into())),
            _ => row.try_get(column).map(Cell::Bytes),
        };
        rows.iter().map(|row| Ok(Row((0..row.len()).map(|n| cell(row, n)).collect::<Result<_, _>>()?))).collect()
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        Ok(self.client.batch_execute(statements)?)
    }

    fn dialect(&self) -> &'static Dialect {
        &Dialect {
            begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
            exclude_replicas: "SELECT pg_advisory_xact_lock(1212765765)",
            now: "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        }
    }
}
