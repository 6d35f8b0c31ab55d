//! A report as one HTML page.

use std::fmt::{self, Display, Formatter, Write};

use plotters::style::RGBColor;
use tensorferry_workload::bench::fast_rate;

use crate::{
    Part, Report,
    chart::{Chart, Style},
    heat_map::HeatMap,
    table::{Cell, Table, Unit},
};

/// A heat map of more nodes than this has its figures only in tooltips.
const LABELLED_NODES: usize = 10;

pub(crate) struct Page<'a>(pub &'a Report);

/// Text that stays text in an element or a quoted attribute.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, page: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '&' | '<' | '>' | '"' | '\'' => write!(page, "&#{};", u32::from(letter)),
            _ => page.write_char(letter),
        })
    }
}

impl Display for Page<'_> {
    fn fmt(&self, page: &mut Formatter<'_>) -> fmt::Result {
        let (title, style) = (Escaped(&self.0.title), include_str!("page.css"));
        writeln!(
            page,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>{style}</style>
<main>
<h1>{title}</h1>"#
        )?;
        // A terminal is read from its last line, and a page from its first.
        let mut parts = Vec::from_iter(&self.0.parts);
        parts.sort_by_key(|part| {
            (!matches!(part, Part::Subtitle(_)), !matches!(part, Part::Alert(_)))
        });
        for part in parts {
            match part {
                Part::Heading(text) => writeln!(page, "<h2>{}</h2>", Escaped(text))?,
                Part::Subtitle(text) => writeln!(page, "<p class=subtitle>{}</p>", Escaped(text))?,
                Part::HeatMap(map) => write_heat_map(page, map)?,
                Part::Note(text) => writeln!(page, "<p>{}</p>", Escaped(text))?,
                Part::Alert(text) => writeln!(page, "<p class=alert>{}</p>", Escaped(text))?,
                Part::Table(table) => write_table(page, table)?,
                Part::Details(title, table) => {
                    writeln!(page, "<details><summary>{}</summary>", Escaped(title))?;
                    write_table(page, table)?;
                    writeln!(page, "</details>")?;
                }
                Part::Chart(chart) if chart.series.is_empty() => {}
                Part::Chart(chart) => write_chart(page, chart)?,
            }
        }
        writeln!(page, "</main>")
    }
}

fn write_table(page: &mut Formatter<'_>, table: &Table) -> fmt::Result {
    let class = |unit| if unit == Unit::Text { "" } else { " class=number" };
    write!(page, "<div class=table><table><tr>")?;
    for &(name, unit) in &table.columns {
        write!(page, "<th{}>{}", class(unit), Escaped(name))?;
    }
    for row in &table.rows {
        write!(page, "\n<tr>")?;
        for (cell, &(_, unit)) in row.iter().zip(&table.columns) {
            let shown = cell.show(unit);
            let text = Escaped(&shown);
            write!(page, "<td{}>", class(unit))?;
            match cell {
                Cell::Alert(_) => write!(page, "<strong>{text}</strong>")?,
                Cell::Link(_, url) if url.starts_with("https://") || url.starts_with("http://") => {
                    write!(page, "<a href=\"{}\">{text}</a>", Escaped(url))?;
                }
                _ => write!(page, "{text}")?,
            }
        }
    }
    writeln!(page, "</table></div>")
}

fn write_chart(page: &mut Formatter<'_>, chart: &Chart) -> fmt::Result {
    let (title, svg) = (Escaped(&chart.title), chart.to_svg());
    write!(page, "<figure><figcaption>{title}</figcaption>\n{svg}<ul>")?;
    for series in &chart.series {
        let (RGBColor(red, green, blue), name) = (series.colour, Escaped(&series.name));
        let mark = match series.style {
            Style::Line => "line",
            Style::Dashed => "dashed",
            Style::Dots => "dot",
            Style::Rings => "ring",
        };
        write!(page, "<li><i class={mark} style=\"color:rgb({red},{green},{blue})\"></i>{name}")?;
    }
    writeln!(page, "</ul></figure>")
}

fn write_heat_map(page: &mut Formatter<'_>, map: &HeatMap) -> fmt::Result {
    let ([senders, receivers], fast) =
        (map.nodes(), fast_rate(map.rates.values().flatten().copied()).unwrap_or(0.0));
    let is_labelled = senders.len().max(receivers.len()) <= LABELLED_NODES;
    let class = match (is_labelled, receivers.len()) {
        (false, _) => "heat wide dense",
        (true, 5..) => "heat wide",
        (true, _) => "heat",
    };
    write!(page, "<figure class=\"{class}\"><figcaption>{}</figcaption>", Escaped(&map.title))?;
    write!(page, "<div><table><tr><th>from ↓ to →")?;
    receivers
        .iter()
        .try_for_each(|to| write!(page, "<th scope=col><span>{}</span>", Escaped(to)))?;
    for &from in &senders {
        write!(page, "\n<tr><th scope=row>{}", Escaped(from))?;
        for &to in &receivers {
            let Some(&rate) = map.rates.get(&(from.clone(), to.clone())) else {
                write!(page, "<td>")?;
                continue;
            };
            let shown = rate.map_or("failed".into(), |rate| Unit::BytesPerSecond.show(rate));
            write!(page, "<td title=\"{} to {}: {shown}\"", Escaped(from), Escaped(to))?;
            match rate {
                Some(rate) => {
                    let share = (rate / fast.max(1.0)).min(1.0) * 100.0;
                    write!(page, " class=rate style=\"--share:{share:.0}%\">")?;
                }
                None => write!(page, " class=failed>")?,
            }
            if is_labelled {
                write!(page, "{shown}")?;
            }
        }
    }
    let fast = Unit::BytesPerSecond.show(fast);
    writeln!(page, "</table></div><p>0 <i class=scale></i>{fast}</p></figure>")
}
