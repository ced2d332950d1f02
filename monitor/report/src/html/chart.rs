//! Cost and coverage over time.
//!
//! Only the lines are SVG. They stretch to any width, while the labels around them keep their size.

use maud::{Html, html};
use racewatch_model::Sample;

use crate::wording::words::{date, number, percent};

/// A longer history is thinned to this many samples.
const POINTS: usize = 240;
/// A step this many times the usual one is a time when nothing was recorded, and no line crosses it.
const GAP: u64 = 5;

struct Series {
    name: &'static str,
    value: fn(&Sample) -> f64,
}

/// A measure, under the limit that it is held against.
struct Chart {
    measure: Series,
    limit: Series,
    label: fn(f64) -> String,
}

const CHARTS: [Chart; 2] = [
    Chart {
        measure: Series { name: "cost", value: |sample| sample.cost_percent },
        limit: Series { name: "budget", value: |sample| sample.budget_percent },
        label: |share| percent((share * 1000.0).round() / 1000.0),
    },
    Chart {
        measure: Series { name: "tested", value: |sample| sample.candidates_tested as f64 },
        limit: Series { name: "candidates", value: |sample| sample.candidates as f64 },
        label: |count| number(count as u64),
    },
];

pub fn charts(history: &[Sample]) -> Option<Html> {
    let is_sound = |sample: &&Sample| sample.cost_percent.is_finite() && sample.budget_percent.is_finite();
    let mut samples: Vec<_> = history.iter().filter(is_sound).copied().collect();
    samples.sort_by_key(|sample| sample.time);
    let (first, last) = (*samples.first()?, *samples.last()?);
    let samples = thinned(&samples);
    (first.time < last.time)
        .then(|| html! { div.charts { @for chart in CHARTS { (chart.draw(&samples, &first, &last)) } } })
}

/// Keeps the costliest sample of each stretch, so that no peak is lost.
fn thinned(samples: &[Sample]) -> Vec<Sample> {
    let costliest =
        |stretch: &[Sample]| stretch.iter().copied().max_by(|a, b| a.cost_percent.total_cmp(&b.cost_percent));
    samples.chunks(samples.len().div_ceil(POINTS)).filter_map(costliest).collect()
}

fn unbroken(samples: &[Sample]) -> impl Iterator<Item = &[Sample]> {
    let mut steps: Vec<_> = samples.windows(2).map(|pair| pair[1].time - pair[0].time).collect();
    steps.sort_unstable();
    let longest = steps[steps.len() / 2].max(1).saturating_mul(GAP);
    samples.chunk_by(move |a, b| b.time - a.time <= longest)
}

impl Chart {
    fn draw(&self, samples: &[Sample], first: &Sample, last: &Sample) -> Html {
        let values = samples.iter().flat_map(|sample| [(self.measure.value)(sample), (self.limit.value)(sample)]);
        let top = values.filter(|&value| value > 0.0).reduce(f64::max).unwrap_or(1.0);
        let x = |sample: &Sample| 1000.0 * (sample.time - first.time) as f64 / (last.time - first.time) as f64;
        let points = |series: &Series, run: &[Sample]| {
            let point = |sample| format!("{:.1},{:.1}", x(sample), 100.0 - 100.0 * (series.value)(sample) / top);
            // The first is given twice, so that a lone sample shows as a dot.
            run[..1].iter().chain(run).map(point).collect::<Vec<_>>().join(" ")
        };
        html! {
            figure.chart {
                figcaption {
                    @for (class, series) in [("measure", &self.measure), ("limit", &self.limit)] {
                        span.(class) { (series.name) " " strong { ((self.label)((series.value)(last))) } } " "
                    }
                }
                div.scale { span { ((self.label)(top)) } span { "0" } }
                svg role="img" aria-label={ (self.measure.name) " over time" } viewBox="0 0 1000 100" preserveAspectRatio="none" {
                    @for run in unbroken(samples) {
                        @let measure = points(&self.measure, run);
                        polygon points=(format!("{:.1},100 {measure} {:.1},100", x(&run[0]), x(&run[run.len() - 1]))) {}
                        polyline.limit points=(points(&self.limit, run)) {}
                        polyline.measure points=(measure) {}
                    }
                }
                div.span { span { (date(first.time)) } span { (date(last.time)) } }
            }
        }
    }
}
