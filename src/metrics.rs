//! Every metric that a gateway exports. No label carries a tenant, a user or a path.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts};

use crate::model::entry::Reset;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    pub fanout_latency: Histogram,
    pub capture_lag: Histogram,
    pub changes: IntCounter,
    pub deliveries: IntCounter,
    pub streams: IntGauge,
    pub resumes: IntCounterVec,
    pub resets: IntCounterVec,
    pub responses: IntCounterVec,
    pub resolver_hits: IntCounter,
    pub resolver_misses: IntCounter,
    pub pool_connections: IntGaugeVec,
    pub is_sequencer: IntGauge,
    pub is_ready: IntGauge,
    pub is_directory_failing: IntGauge,
    pub unwatched_resources: IntGauge,
    pub outbox_rows: IntGauge,
    pub outbox_age: Gauge,
}

fn registered<C: Collector + Clone + 'static>(collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("metric names are valid");
    prometheus::register(Box::new(collector.clone())).expect("metric names are distinct");
    collector
}

fn latency(name: &str, help: &str) -> Histogram {
    let buckets =
        vec![0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
    registered(Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets)))
}

/// The values start at zero, or Prometheus would miss their first increase.
fn counters(name: &str, help: &str, label: &str, values: &[&str]) -> IntCounterVec {
    let counters = registered(IntCounterVec::new(Opts::new(name, help), &[label]));
    values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
    counters
}

impl Metrics {
    fn new() -> Self {
        let counter = |name: &str, help: &str| registered(IntCounter::new(name, help));
        let gauge = |name: &str, help: &str| registered(IntGauge::new(name, help));
        let lookups = counters("rowcast_resolver_lookups_total", "Lookups of a caller's rights.", "result", &[]);
        Self {
            fanout_latency: latency(
                "rowcast_fanout_latency_seconds",
                "From a change's capture to its frame being handed to the socket.",
            ),
            capture_lag: latency(
                "rowcast_capture_lag_seconds",
                "From the capture of a batch's oldest change to its sequencing.",
            ),
            changes: counter("rowcast_changes_total", "Net changes that this gateway sequenced."),
            deliveries: counter("rowcast_deliveries_total", "Record events handed to sockets."),
            streams: gauge("rowcast_streams", "Open streams."),
            resumes: counters(
                "rowcast_resumes_total",
                "Streams opened with a cursor.",
                "result",
                &["resumed", "refused"],
            ),
            resets: counters(
                "rowcast_resets_total",
                "stream.reset frames sent.",
                "reason",
                &Reset::ALL.map(Reset::as_str),
            ),
            responses: counters(
                "rowcast_http_responses_total",
                "Responses on the public listener.",
                "status",
                &["200", "401", "429", "500", "503"],
            ),
            resolver_hits: lookups.with_label_values(&["hit"]),
            resolver_misses: lookups.with_label_values(&["miss"]),
            pool_connections: registered(IntGaugeVec::new(
                Opts::new("rowcast_pool_connections", "The database pool: idle, busy, max, and requests waiting."),
                &["state"],
            )),
            is_sequencer: gauge("rowcast_sequencer", "1 if this gateway is the sequencer."),
            is_ready: gauge("rowcast_ready", "1 if this gateway is in touch with the database."),
            is_directory_failing: gauge(
                "rowcast_directory_failing",
                "1 on the sequencer while a directory query fails.",
            ),
            unwatched_resources: gauge("rowcast_unwatched_resources", "Resources whose table or trigger is gone."),
            outbox_rows: gauge("rowcast_outbox_rows", "Unsequenced outbox rows, counted up to 100,000."),
            outbox_age: registered(Gauge::new("rowcast_outbox_oldest_seconds", "Age of the oldest of those rows.")),
        }
    }
}
