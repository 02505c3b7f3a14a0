//! Numbers and times as people read them.

use std::time::Duration;

use crate::run::Micros;

/// `1,234,567`.
pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 node`, `3 nodes`.
pub fn plural(how_many: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(how_many), if how_many == 1 { "" } else { "s" })
}

/// Three significant digits, or every whole digit: `0.420`, `12.3`, `51,200`.
pub fn number(value: f64) -> String {
    match value {
        _ if !value.is_finite() => value.to_string(),
        ..0.0 => format!("-{}", number(-value)),
        _ if value.fract() == 0.0 => count(value as u64),
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => count(value.round() as u64),
    }
}

/// A length of time in the unit that suits it: `850 µs`, `12.3 ms`, `2.05 s`.
pub fn span(us: Micros) -> String {
    match us {
        ..1_000 => format!("{us} µs"),
        1_000..1_000_000 => format!("{} ms", number(us as f64 / 1e3)),
        _ => format!("{} s", number(us as f64 / 1e6)),
    }
}

/// An instant of a run: `3.204 s`.
pub fn instant(us: Micros) -> String {
    format!("{:.3} s", us as f64 / 1e6)
}

/// A duration as one word that a flag accepts: `1s500ms`.
pub fn flag_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}

/// A choice as its flag spells it.
pub fn flag_value(choice: &impl clap::ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
