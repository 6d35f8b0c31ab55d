//! What `top` draws, and what its keys do.

use ratatui::{
    Frame,
    layout::{Alignment, Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    termion::event::Key,
    text::{Line, Span},
    widgets::{Paragraph, Row, Sparkline, Table, Tabs, Wrap},
};
use tensorferry_protocol::{Error, Result, readable, readable::printable};

use crate::{
    Severity, Status, findings,
    rates::{RateSample, RecentStatus},
    tables::{self, TextCell, TextTable},
};

const TABS: [&str; 9] =
    ["actors", "partitions", "waiters", "links", "units", "messages", "tasks", "holders", "events"];
const KEYS: &str = "tab or 1-9 table   ←→ sort   r reverse   ↑↓ scroll   q quit";
const FINDINGS_SHOWN: usize = 4;
/// Of any column but the last.
const WIDEST: usize = 28;

pub(super) struct Screen {
    recent: RecentStatus,
    /// Why the status is out of date.
    failure: Option<Error>,
    tab: usize,
    tables: [Position; TABS.len()],
}

#[derive(Clone, Copy, Default)]
struct Position {
    /// Taken modulo the number of columns.
    column: isize,
    reversed: bool,
    first_row: usize,
}

impl Screen {
    pub(super) fn new(recent: RecentStatus, sort_column: usize) -> Self {
        let mut tables = [Position::default(); TABS.len()];
        tables[0].column = sort_column as isize;
        Self { recent, failure: None, tab: 0, tables }
    }

    pub(super) fn update(&mut self, status: Result<Status>) {
        self.failure = status.map(|status| self.recent.advance(status)).err();
    }

    pub(super) fn press(&mut self, key: Key) {
        const PAGE: usize = 20;
        let table = &mut self.tables[self.tab];
        match key {
            Key::Char('\t') => self.tab = (self.tab + 1) % TABS.len(),
            Key::BackTab => self.tab = (self.tab + TABS.len() - 1) % TABS.len(),
            Key::Char(digit @ '1'..='9') => self.tab = digit as usize - '1' as usize,
            Key::Right | Key::Char('s' | '>') => table.column += 1,
            Key::Left | Key::Char('<') => table.column -= 1,
            Key::Char('r') => table.reversed = !table.reversed,
            Key::Down | Key::Char('j') => table.first_row += 1,
            Key::Up | Key::Char('k') => table.first_row = table.first_row.saturating_sub(1),
            Key::PageDown => table.first_row += PAGE,
            Key::PageUp => table.first_row = table.first_row.saturating_sub(PAGE),
            _ => {}
        }
    }

    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let (status, alerts) = (&self.recent.status, self.alerts());
        let width = usize::from(frame.area().width).max(1);
        let alert_lines: usize = alerts.iter().map(|line| line.width().div_ceil(width)).sum();
        let alert_lines = alert_lines.min(usize::from(frame.area().height / 3)) as u16;
        let heights = [1, 1, 1, alert_lines + 1, 1].map(Constraint::Length);
        let rest = [Constraint::Fill(1), Constraint::Length(1)];
        let [title, puts, gets, alert_area, tabs, table, keys] =
            Layout::vertical(heights.into_iter().chain(rest)).areas(frame.area());

        frame.render_widget(tables::summary(status).bold(), title);
        self.draw_throughput(frame, puts, "put", Color::Cyan, |at| at.put_bytes_per_second);
        self.draw_throughput(frame, gets, "get", Color::Green, |at| at.get_bytes_per_second);
        frame.render_widget(Paragraph::new(alerts).wrap(Wrap { trim: false }), alert_area);
        frame.render_widget(Tabs::new(TABS).select(self.tab), tabs);
        frame.render_widget(KEYS.dim(), keys);
        let position = &mut self.tables[self.tab];
        match self.tab {
            0 => position.draw(frame, table, tables::rates(&self.recent)),
            1 => position.draw(frame, table, tables::partitions(status)),
            2 => position.draw(frame, table, tables::waiters(status)),
            3 => position.draw(frame, table, tables::links(status)),
            4 => match tables::storage_with_disks(status) {
                Some(units) => position.draw(frame, table, units),
                None => position.draw(frame, table, tables::storage(status)),
            },
            5 => position.draw(frame, table, tables::messages(status)),
            6 => position.draw(frame, table, tables::tasks(status)),
            7 => position.draw(frame, table, tables::holders(status)),
            _ => position.draw(frame, table, tables::events(status)),
        }
    }

    fn alerts(&self) -> Vec<Line<'static>> {
        if let Some(error) = &self.failure {
            let text = format!("down: the controller does not answer, so this is old: {error}");
            return vec![printable(&text).red().into()];
        }
        let findings = findings(&self.recent.status);
        let shown = findings.iter().take(FINDINGS_SHOWN).map(|finding| {
            let colour =
                if finding.severity <= Severity::Failing { Color::Red } else { Color::Yellow };
            printable(&format!("{}: {}", finding.severity.name(), finding.text)).fg(colour).into()
        });
        let more = findings.len().saturating_sub(FINDINGS_SHOWN);
        shown.chain((more > 0).then(|| format!("and {more} more").into())).collect()
    }

    fn draw_throughput(
        &self,
        frame: &mut Frame,
        area: Rect,
        name: &str,
        colour: Color,
        rate: fn(&RateSample) -> f64,
    ) {
        let [label, chart] =
            Layout::horizontal([Constraint::Length(16), Constraint::Fill(1)]).areas(area);
        let history = &self.recent.history;
        let latest = history.back().map_or("-".into(), |at| readable::bytes_per_second(rate(at)));
        frame.render_widget(format!("{name} {latest}").fg(colour), label);
        let recent = history.iter().skip(history.len().saturating_sub(chart.width.into()));
        let line = Sparkline::default().data(recent.map(|at| rate(at) as u64));
        frame.render_widget(line.fg(colour), chart);
    }
}

impl Position {
    fn draw<const N: usize>(&mut self, frame: &mut Frame, area: Rect, table: TextTable<N>) {
        let TextTable { header, mut rows } = table;
        let column = self.column.rem_euclid(N as isize) as usize;
        let is_figure: [_; N] =
            std::array::from_fn(|at| rows.first().is_some_and(|row| row[at].value.is_some()));
        // Figures start with the largest, and words with A.
        let falling = is_figure[column] != self.reversed;
        rows.sort_by(|one, other| {
            let (one, other) = (&one[column], &other[column]);
            let order = match one.value.zip(other.value) {
                Some((one, other)) => one.total_cmp(&other),
                None => one.text.cmp(&other.text),
            };
            if falling { order.reverse() } else { order }
        });
        let room = usize::from(area.height.saturating_sub(1));
        self.first_row = self.first_row.min(rows.len().saturating_sub(room));

        let arrow = if falling { "▼" } else { "▲" };
        let titles: [_; N] = std::array::from_fn(|at| {
            Span::raw(format!("{}{}", header[at], if at == column { arrow } else { "" }))
        });
        let shown = rows.iter().skip(self.first_row).take(room);
        let shown: Vec<_> = shown.map(|row| row.each_ref().map(styled)).collect();
        let widths = (0..N).map(|at| {
            let widest = shown.iter().chain([&titles]).map(|row| row[at].width()).max();
            match widest.unwrap_or(0) {
                _ if at == N - 1 && !is_figure[at] => Constraint::Fill(1),
                widest => Constraint::Length(widest.min(WIDEST) as u16),
            }
        });
        let widths: Vec<_> = widths.collect();
        let row = |cells: [Span<'static>; N]| {
            Row::new(cells.into_iter().zip(is_figure).map(|(cell, is_figure)| {
                Line::from(cell).alignment(if is_figure {
                    Alignment::Right
                } else {
                    Alignment::Left
                })
            }))
        };
        let table = Table::new(shown.into_iter().map(row), widths)
            .column_spacing(if area.width < 100 { 1 } else { 2 })
            .header(row(titles).style(Style::new().bold().underlined()));
        frame.render_widget(table, area);
    }
}

fn styled(cell: &TextCell) -> Span<'static> {
    let text = Span::raw(printable(&cell.text));
    if matches!(&*cell.text, "down" | "silent") { text.red() } else { text }
}
