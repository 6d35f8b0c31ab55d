//! Plots as SVG. Titles and legends are left to the page, so no user's text passes through here.

use std::ops::Range;

use plotters::{
    coord::{
        ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter},
        types::RangedCoordf64,
    },
    element::DashedPathElement,
    prelude::*,
};
use tensorferry_workload::Summary;

use crate::table::Unit;

const SIZE: (u32, u32) = (560, 280);
/// Okabe and Ito's colours, which most colour-blind readers can tell apart, less their red. A
/// purple stands for their black, which a dark page would hide.
pub(crate) const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(140, 100, 210),
];
pub(crate) const ALERT: RGBColor = RGBColor(225, 55, 55);
pub(crate) const MUTED: RGBColor = RGBColor(130, 130, 130);
/// A line of more points than this is drawn without marks.
const MARKED_POINTS: usize = 60;

pub(crate) struct Chart {
    pub title: String,
    x: Scale,
    y: Scale,
    pub series: Vec<Series>,
    /// Places along x that the axis covers though no line has a value there.
    gaps: Vec<f64>,
}

pub(crate) struct Series {
    pub name: String,
    pub colour: RGBColor,
    pub style: Style,
    /// Stretches of points, with a gap between each and the next.
    pieces: Vec<Vec<(f64, f64)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Line,
    Dashed,
    Dots,
    Rings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scale {
    /// From zero, so that heights compare.
    Linear(Unit),
    Log(Unit),
    /// Percentiles, with as much room for 99 to 99.9 as for 0 to 90.
    Tail,
    /// Seconds since 1970.
    Dates,
}

impl Chart {
    pub fn new(title: impl Into<String>, x: Scale, y: Scale) -> Self {
        Self { title: title.into(), x, y, series: Vec::new(), gaps: Vec::new() }
    }

    /// Latency by percentile, a line for each summary.
    pub fn distributions<'a>(
        title: impl Into<String>,
        summaries: impl IntoIterator<Item = (String, Option<&'a Summary>)>,
    ) -> Self {
        let mut chart = Self::new(title, Scale::Tail, Scale::Log(Unit::Seconds));
        for (name, summary) in summaries {
            chart.line(name, summary.iter().flat_map(|summary| summary.distribution.clone()));
        }
        chart
    }

    /// Adds a line in the next colour.
    pub fn line(&mut self, name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) {
        let (round, index) = (self.series.len() / COLOURS.len(), self.series.len() % COLOURS.len());
        let style = if round % 2 == 0 { Style::Line } else { Style::Dashed };
        self.add(name, COLOURS[index], style, points);
    }

    /// Adds a series, unless none of its points has a place on the axes. One that has none, such as
    /// a NaN, leaves a gap in the line.
    pub fn add(
        &mut self,
        name: impl Into<String>,
        colour: RGBColor,
        style: Style,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) {
        let placed = points.into_iter().map(|(x, y)| (self.x.place(x), self.y.place(y)));
        // The bound keeps an axis's length, and its products with pixels, finite.
        let has_place = |place: f64| place.abs() < 1e300;
        let points: Vec<_> = placed.filter(|&(x, _)| has_place(x)).collect();
        self.gaps.extend(points.iter().filter(|&&(_, y)| !has_place(y)).map(|&(x, _)| x));
        let pieces = points.split(|&(_, y)| !has_place(y)).filter(|piece| !piece.is_empty());
        let pieces: Vec<_> = pieces.map(<[_]>::to_vec).collect();
        if !pieces.is_empty() {
            self.series.push(Series { name: name.into(), colour, style, pieces });
        }
    }

    pub fn to_svg(&self) -> String {
        let mut svg = String::new();
        self.draw(&mut svg).expect("drawing into a string does not fail");
        svg
    }

    fn draw(&self, svg: &mut String) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
        let points = || self.series.iter().flat_map(|series| &series.pieces).flatten();
        let x =
            Axis::around(self.x, points().map(|point| point.0).chain(self.gaps.iter().copied()));
        let y = Axis::around(self.y, points().map(|point| point.1));
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut plot = ChartBuilder::on(&area)
            .margin_top(10)
            .margin_right(36)
            .x_label_area_size(26)
            .y_label_area_size(70)
            .build_cartesian_2d(x, y)?;
        plot.configure_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(MUTED.mix(0.2))
            .axis_style(MUTED)
            .label_style(("sans-serif", 15))
            .draw()?;
        let pieces = self.series.iter().flat_map(|series| {
            let count = series.pieces.iter().map(Vec::len).sum::<usize>();
            series.pieces.iter().map(move |points| (series, count, points))
        });
        for (Series { colour, style, .. }, count, points) in pieces {
            let (stroke, path) = (colour.stroke_width(2), thinned(points, count));
            let marks = |size, look: ShapeStyle| {
                points.iter().map(move |&point| Circle::new(point, size, look))
            };
            match style {
                Style::Line => plot.draw_series([PathElement::new(path, stroke)])?,
                Style::Dashed => plot.draw_series([DashedPathElement::new(path, 6, 4, stroke)])?,
                Style::Dots => plot.draw_series(marks(4, colour.filled()))?,
                Style::Rings => plot.draw_series(marks(4, stroke))?,
            };
            if points.len() == 1 || *style == Style::Line && count <= MARKED_POINTS {
                plot.draw_series(marks(if points.len() == 1 { 3 } else { 2 }, colour.filled()))?;
            }
        }
        area.present()
    }
}

/// About two points for each pixel of width, which keep the peaks and troughs. `points` are a
/// piece of a line of `count`.
fn thinned(points: &[(f64, f64)], count: usize) -> Vec<(f64, f64)> {
    let groups = points.chunks(count.div_ceil(SIZE.0 as usize));
    let extremes = groups.flat_map(|group| {
        let by_height = |a: &usize, b: &usize| group[*a].1.total_cmp(&group[*b].1);
        let mut ends = [(0..group.len()).min_by(by_height), (0..group.len()).max_by(by_height)];
        ends.sort();
        ends.into_iter().flatten().map(|index| group[index])
    });
    let mut kept: Vec<_> = extremes.collect();
    kept.dedup();
    kept
}

impl Scale {
    /// Where a value lies along the axis.
    fn place(self, value: f64) -> f64 {
        match self {
            Self::Linear(_) | Self::Dates => value,
            Self::Log(_) => value.log10(),
            Self::Tail => 2.0 - (100.0 - value).log10(),
        }
    }
}

/// A range of places along a scale, with ticks at round values.
struct Axis {
    scale: Scale,
    range: Range<f64>,
}

impl Axis {
    const DAY: f64 = 86_400.0;

    fn around(scale: Scale, places: impl Iterator<Item = f64> + Clone) -> Self {
        let low = places.clone().reduce(f64::min).unwrap_or(0.0);
        let high = places.reduce(f64::max).unwrap_or(0.0);
        let range = match scale {
            Scale::Linear(_) if low.abs().max(high.abs()) < 1e-300 => 0.0..1.0,
            Scale::Linear(_) => low.min(0.0) * 1.05..high.max(0.0) * 1.05,
            Scale::Log(_) => low - 0.2..high + 0.2,
            Scale::Tail => 0.0..high.max(1.0) * 1.02,
            Scale::Dates => {
                let margin = ((high - low) * 0.03).max(60.0);
                low - margin..high + margin
            }
        };
        Self { scale, range }
    }

    fn multiples(&self, steps: impl IntoIterator<Item = f64>) -> Vec<f64> {
        let Range { start, end } = self.range;
        let step = steps.into_iter().find(|step| (end - start) / step <= 6.0).unwrap_or(end);
        let numbers = (start / step).ceil() as i64..=(end / step).floor() as i64;
        numbers.map(|number| number as f64 * step).collect()
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, place: &f64, pixels: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(place, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        let Range { start, end } = self.range;
        let doubling = |first: f64| (0..1000).map(move |power| first * 2f64.powi(power));
        let round = |decades: Range<i32>| {
            decades.flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)))
        };
        match self.scale {
            Scale::Linear(Unit::Bytes) => self.multiples(doubling(1.0)),
            Scale::Linear(Unit::Count) => self.multiples(round(0..301)),
            Scale::Linear(_) => self.multiples(round(-300..301)),
            Scale::Log(Unit::Bytes) => self.multiples(doubling(2f64.log10())),
            Scale::Log(_) if end - start > 2.5 => self.multiples(doubling(1.0)),
            Scale::Log(_) => {
                let near = round(start.floor() as i32..end.ceil() as i32).map(f64::log10);
                near.filter(|place| self.range.contains(place)).collect()
            }
            Scale::Tail => [self.multiples([1.0]), vec![Scale::Tail.place(50.0)]].concat(),
            Scale::Dates => {
                let hours = [60.0, 300.0, 900.0, 3600.0, 10_800.0, 21_600.0, 43_200.0];
                self.multiples(hours.into_iter().chain(doubling(Self::DAY)))
            }
        }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, &place: &f64) -> String {
        match self.scale {
            Scale::Linear(unit) => unit.show(place),
            Scale::Log(unit) => unit.show(10f64.powf(place)),
            Scale::Tail if place == 0.0 => "min".to_owned(),
            Scale::Tail => format!("p{}", (100.0 - 10f64.powf(2.0 - place)) as f32),
            Scale::Dates => {
                let time = Unit::Time.show(place);
                let (date, hour) = time.split_once(' ').unwrap_or_default();
                if place % Self::DAY == 0.0 { date } else { hour }.to_owned()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_thinned_without_losing_its_spike() {
        let mut points: Vec<_> = (0..100_000).map(|x| (f64::from(x), 1.0)).collect();
        points[54_321].1 = 9.0;
        let kept = thinned(&points, points.len());
        assert!(kept.len() <= 2 * SIZE.0 as usize && kept.contains(&points[54_321]));
    }

    #[test]
    fn a_line_is_broken_where_it_has_no_value() {
        let mut chart = Chart::new("", Scale::Linear(Unit::Seconds), Scale::Log(Unit::Seconds));
        chart.line("", (0..).map(f64::from).zip([1.0, 1.0, f64::NAN, f64::NAN, 9.0, 9.0]));
        assert_eq!(chart.to_svg().matches(r##"stroke="#0072B2""##).count(), 2);
    }

    #[test]
    fn extreme_and_degenerate_values_draw() {
        let scales =
            [Scale::Linear(Unit::Number), Scale::Log(Unit::Bytes), Scale::Log(Unit::Seconds)];
        for scale in scales {
            for values in [[0.0, 0.0], [5.0, 5.0], [-1e299, 1e299], [1e-320, f64::MAX]] {
                let mut chart = Chart::new("", Scale::Dates, scale);
                chart.line("", values.map(|value| (1.7e9, value)));
                let svg = chart.to_svg();
                assert!(svg.contains("<text") && !svg.contains("NaN") && svg.len() < 20_000);
            }
        }
    }
}
