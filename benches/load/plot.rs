//! Latency against load, as SVG with both axes logarithmic.

use std::fmt::Write;

use crate::load::Outcome;

const COLOURS: [&str; 4] = ["#0b7a55", "#c2571a", "#e0a030", "#5567c9"];

pub fn save(name: &str, title: &str, recipients: u64, curves: &[(String, Vec<Outcome>)]) {
    let rates = curves.iter().flat_map(|(_, steps)| steps).map(|step| (step.rate * recipients as f64).log10());
    let (left, right) = (rates.clone().fold(f64::MAX, f64::min).floor(), rates.fold(0.0, f64::max).ceil());
    let x = |deliveries: f64| 70.0 + (deliveries.log10() - left) / (right - left) * 440.0;
    let y = |milliseconds: f64| 280.0 - milliseconds.clamp(1.0, 1000.0).log10() * 80.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 330" font-family="sans-serif" font-size="13">
<rect width="680" height="330" fill="#fff"/><text x="70" y="22" font-weight="bold">{title}: p99 latency</text>
<text x="290" y="320" text-anchor="middle">deliveries a second</text>"##
    );
    for milliseconds in [1.0, 10.0, 100.0, 1000.0] {
        let y = y(milliseconds);
        let _ = writeln!(
            svg,
            r##"<path d="M70 {y}H510" stroke="#ddd"/><text x="64" y="{y}" dy="4" text-anchor="end">{milliseconds} ms</text>"##
        );
    }
    for deliveries in (left as i32..=right as i32).map(|power| 10f64.powi(power)) {
        let x = x(deliveries);
        let _ = writeln!(
            svg,
            r##"<path d="M{x:.0} 40V280" stroke="#ddd"/><text x="{x:.0}" y="298" text-anchor="middle">{deliveries}</text>"##
        );
    }
    for (place, ((label, steps), colour)) in curves.iter().zip(COLOURS).enumerate() {
        let points: Vec<String> =
            steps.iter().map(|step| format!("{:.0},{:.0}", x(step.rate * recipients as f64), y(step.p99_ms))).collect();
        let _ = writeln!(
            svg,
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2.5"/>"#,
            points.join(" ")
        );
        let _ = writeln!(svg, r#"<text x="525" y="{}" fill="{colour}">{label}</text>"#, 55 + place * 20);
    }
    std::fs::write(format!("{}/{name}.svg", env!("CARGO_TARGET_TMPDIR")), svg + "</svg>\n").unwrap();
}
