//! Draws charts as inline SVG, so that a report is one file that needs no script and no network.

use std::ops::Range;

use plotters::coord::ranged1d::ValueFormatter;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use crate::faults::Record;
use crate::run::Micros;
use crate::{Error, Result};

const WIDTH: u32 = 1100;
const HEIGHT: u32 = 280;
const LANE_HEIGHT: u32 = 54;
const LABEL: (&str, u32) = ("sans-serif", 19);
const INK: RGBColor = RGBColor(0x47, 0x55, 0x69);
const GRID: RGBColor = RGBColor(0xe2, 0xe8, 0xf0);
const FAULT: RGBColor = RGBColor(0xdc, 0x26, 0x26);

type Failure = Box<dyn std::error::Error>;
type Area<'a> = DrawingArea<SVGBackend<'a>, plotters::coord::Shift>;
type Plot<'a, 'b, Y> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, Y>>;

/// A named line. A gap in the data is a break between two stretches.
pub(super) struct Line {
    pub name: String,
    pub color: RGBColor,
    pub stretches: Vec<Vec<(f64, f64)>>,
}

/// A stretch of one lane of a timeline.
pub(super) struct Bar {
    pub lane: usize,
    pub seconds: Range<f64>,
    /// Which part of the lane's height it takes, from 0 to 1.
    pub band: Range<f64>,
    pub color: RGBColor,
}

/// The horizontal axis, and the faults to mark along it.
pub(super) struct Across<'a> {
    pub range: Range<f64>,
    pub label: fn(f64) -> String,
    pub ticks: usize,
    pub faults: &'a [Record],
}

pub(super) enum Scale {
    FromZero,
    Fitted,
    Logarithmic,
}

pub(super) fn seconds(us: Micros) -> f64 {
    us as f64 / 1e6
}

pub(super) fn lines(
    across: &Across<'_>,
    scale: Scale,
    label: fn(f64) -> String,
    lines: &[Line],
) -> Result<String> {
    let values = || lines.iter().flat_map(|line| line.stretches.concat()).map(|(_, value)| value);
    let least = values().reduce(f64::min).unwrap_or(0.0);
    let most = values().fold(least + 1.0, f64::max);
    svg(HEIGHT, |area| match scale {
        Scale::Logarithmic => {
            let (low, high) = (least.max(1.0).log10().floor(), most.log10().floor() + 1.0);
            let range = (10f64.powf(low)..10f64.powf(high) * 1.01).log_scale();
            draw_lines(frame(area, across, range, label)?, lines)
        }
        Scale::FromZero => draw_lines(frame(area, across, 0.0..most * 1.1, label)?, lines),
        Scale::Fitted => {
            let margin = (most - least) / 10.0;
            let range = if least == 0.0 { least } else { least - margin }..most + margin;
            draw_lines(frame(area, across, range, label)?, lines)
        }
    })
}

pub(super) fn timeline(across: &Across<'_>, lanes: &[String], bars: &[Bar]) -> Result<String> {
    svg(70 + LANE_HEIGHT * lanes.len() as u32, |area| {
        let mut plot =
            layout(area).build_cartesian_2d(across.range.clone(), 0.0..lanes.len() as f64)?;
        plot.configure_mesh()
            .disable_mesh()
            .disable_y_axis()
            .axis_style(GRID)
            .label_style(LABEL.with_color(INK))
            .x_label_formatter(&|x| (across.label)(*x))
            .draw()?;
        let top = |lane: usize| (lanes.len() - lane) as f64;
        for (lane, name) in lanes.iter().enumerate() {
            let (_, y) = plot.backend_coord(&(across.range.start, top(lane) - 0.38));
            area.draw(&Text::new(name.as_str(), (50, y), LABEL.into_font().color(&INK)))?;
        }
        mark_faults(area, &plot, across, |fault| match fault.node {
            Some(node) if node < lanes.len() => top(node) - 1.0..top(node),
            _ => 0.0..top(0),
        })?;
        plot.draw_series(bars.iter().map(|bar| {
            let y = |part: f64| top(bar.lane) - 0.15 - 0.7 * part;
            let corners =
                [(bar.seconds.start, y(bar.band.start)), (bar.seconds.end, y(bar.band.end))];
            Rectangle::new(corners, bar.color.filled())
        }))?;
        Ok(())
    })
}

fn svg(height: u32, draw: impl FnOnce(&Area<'_>) -> Result<(), Failure>) -> Result<String> {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    draw(&area).and_then(|()| Ok(area.present()?)).map_err(Error::setup)?;
    drop(area);
    Ok(svg)
}

fn layout<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'a, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin_top(34).margin_right(40).x_label_area_size(32).y_label_area_size(125);
    builder
}

fn frame<'a, 'b, Y>(
    area: &'a Area<'b>,
    across: &Across<'_>,
    up: Y,
    label: fn(f64) -> String,
) -> Result<Plot<'a, 'b, Y::CoordDescType>, Failure>
where
    Y: plotters::coord::ranged1d::AsRangedCoord<Value = f64>,
    Y::CoordDescType: ValueFormatter<f64>,
{
    let mut plot = layout(area).build_cartesian_2d(across.range.clone(), up)?;
    plot.configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(LABEL.with_color(INK))
        .x_labels(across.ticks)
        .y_labels(6)
        .x_label_formatter(&|x| (across.label)(*x))
        .y_label_formatter(&|y| label(*y))
        .draw()?;
    mark_faults(area, &plot, across, |_| plot.y_range())?;
    Ok(plot)
}

fn draw_lines<Y: Ranged<ValueType = f64>>(
    mut plot: Plot<'_, '_, Y>,
    lines: &[Line],
) -> Result<(), Failure> {
    for line in lines.iter().rev() {
        for stretch in &line.stretches {
            match stretch[..] {
                [alone] => plot.draw_series([Circle::new(alone, 3, line.color.filled())])?,
                _ => {
                    plot.draw_series(LineSeries::new(stretch.clone(), line.color.stroke_width(2)))?
                }
            };
        }
    }
    Ok(())
}

/// Shades each fault. Names go above in two rows, so that neighbours do not collide.
fn mark_faults<Y: Ranged<ValueType = f64>>(
    area: &Area<'_>,
    plot: &Plot<'_, '_, Y>,
    across: &Across<'_>,
    extent: impl Fn(&Record) -> Range<f64>,
) -> Result<(), Failure> {
    const MOST_NAMED: usize = 24;
    for (index, fault) in across.faults.iter().enumerate() {
        let Range { start: low, end: high } = extent(fault);
        let (from, to) = (seconds(fault.began_us), seconds(fault.healed_us).min(across.range.end));
        let shade = Rectangle::new([(from, high), (to, low)], FAULT.mix(0.12).filled());
        plot.plotting_area().draw(&shade)?;
        if across.faults.len() <= MOST_NAMED {
            let at = (plot.backend_coord(&(from, low)).0, 18 - 16 * (index as i32 % 2));
            area.draw(&Text::new(fault.fault.name(), at, (LABEL.0, 17).into_font().color(&FAULT)))?;
        }
    }
    Ok(())
}
