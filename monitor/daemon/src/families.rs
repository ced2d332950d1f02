//! Metrics in Prometheus's text format, with those that every racewatch process has.

use hyper::{Response, StatusCode};
use procfs::WithCurrentSystemInfo;
use procfs::process::{LimitValue, Process};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::http::{plain, reply};

type Series<'a> = (Vec<(&'a str, &'a str)>, f64);

#[derive(Default)]
pub struct Families(Vec<MetricFamily>);

impl Families {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    pub fn add<'a>(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = Series<'a>>) {
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        let pair = |(name, value): (&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let metric = |(labels, value): Series| {
            let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
            let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            metric.set_counter(counter);
            metric.set_gauge(gauge);
            metric
        };
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(series.into_iter().map(metric).collect());
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }

    pub fn add_one(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.add(name, help, [(Vec::new(), value.into())]);
    }

    /// With the version and the process's own metrics.
    pub fn response(self) -> Response<String> {
        match self.text() {
            Ok(text) => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text),
            Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &format!("Cannot gather the metrics: {error}")),
        }
    }

    fn text(mut self) -> anyhow::Result<String> {
        let version = (vec![("version", env!("CARGO_PKG_VERSION"))], 1.0);
        self.add("racewatch_build_info", "racewatch's version.", [version]);
        self.add_process()?;
        Ok(prometheus::TextEncoder::new().encode_to_string(&self.0)?)
    }

    /// The daemon's own, without its workers.
    fn add_process(&mut self) -> procfs::ProcResult<()> {
        let process = Process::myself()?;
        let (stat, ticks) = (process.stat()?, procfs::ticks_per_second() as f64);
        self.add_one(
            "process_cpu_seconds_total",
            "User and system CPU time.",
            (stat.utime + stat.stime) as f64 / ticks,
        );
        self.add_one("process_resident_memory_bytes", "Resident memory.", stat.rss_bytes().get() as f64);
        self.add_one("process_virtual_memory_bytes", "Virtual memory.", stat.vsize as f64);
        self.add_one("process_threads", "Threads.", stat.num_threads as f64);
        self.add_one("process_open_fds", "Open file descriptors.", process.fd_count()? as f64);
        if let LimitValue::Value(limit) = process.limits()?.max_open_files.soft_limit {
            self.add_one("process_max_fds", "The limit on file descriptors.", limit as f64);
        }
        let start = procfs::boot_time_secs()? as f64 + stat.starttime as f64 / ticks;
        self.add_one("process_start_time_seconds", "When the process started, in Unix time.", start);
        Ok(())
    }
}
