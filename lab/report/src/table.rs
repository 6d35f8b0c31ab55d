//! Tables, in every form but HTML. Text may be anybody's, and stays text in each form.

use comfy_table::{CellAlignment, presets};
use tensorferry_history::DateTime;
use tensorferry_protocol::{readable, readable::printable};
use tensorferry_workload::Summary;

#[derive(Clone, Default)]
pub struct Table {
    pub(crate) columns: Vec<(&'static str, Unit)>,
    pub(crate) rows: Vec<Vec<Cell>>,
}

/// What a column or an axis holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Text,
    /// Shown in full.
    Count,
    Number,
    Seconds,
    Bytes,
    BytesPerSecond,
    Percent,
    /// Seconds since 1970.
    Time,
}

#[derive(Clone)]
pub(crate) enum Cell {
    Text(String),
    /// In its column's unit.
    Number(f64),
    /// In a unit of its own.
    Measure(f64, Unit),
    /// Text that stands out on a page.
    Alert(String),
    /// Text, and where it leads on a page.
    Link(String, String),
    Empty,
}

impl Unit {
    /// A metric's name ends with its unit.
    pub fn of_metric(name: &str) -> Self {
        let known = [
            ("bytes_per_second", Self::BytesPerSecond),
            ("_seconds", Self::Seconds),
            ("_bytes", Self::Bytes),
        ];
        let found = known.into_iter().find(|(suffix, _)| name.ends_with(suffix));
        found.map_or(Self::Number, |(_, unit)| unit)
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Text | Self::Count => value.to_string(),
            Self::Number => readable::number(value),
            Self::Seconds => readable::seconds(value),
            Self::Bytes => readable::bytes(value),
            Self::BytesPerSecond => readable::bytes_per_second(value),
            Self::Percent => format!("{}%", (value * 100.0) as f32),
            Self::Time => DateTime::from_timestamp(value as i64, 0)
                .map_or_else(String::new, |time| time.format("%Y-%m-%d %H:%M").to_string()),
        }
    }
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn count(count: u64) -> Self {
        Self::Number(count as f64)
    }

    pub fn number(number: Option<f64>) -> Self {
        number.map_or(Self::Empty, Self::Number)
    }

    pub fn optional(text: &Option<String>) -> Self {
        text.clone().map_or(Self::Empty, Self::Text)
    }

    pub fn show(&self, unit: Unit) -> String {
        match self {
            Self::Text(text) | Self::Alert(text) | Self::Link(text, _) => text.clone(),
            Self::Number(value) => unit.show(*value),
            Self::Measure(value, unit) => unit.show(*value),
            Self::Empty => "-".to_owned(),
        }
    }
}

/// The columns that [`latency_cells`] fills.
pub(crate) fn latency_columns() -> [(&'static str, Unit); 7] {
    ["mean", "min", "p50", "p90", "p99", "p99.9", "max"].map(|name| (name, Unit::Seconds))
}

pub(crate) fn latency_cells(latency: Option<&Summary>) -> [Cell; 7] {
    let Some(of) = latency else { return [const { Cell::Empty }; 7] };
    let [mean, min, p50, max] =
        [of.mean_seconds, of.min_seconds, of.p50_seconds, of.max_seconds].map(Some);
    [mean, min, p50, of.p90_seconds, of.p99_seconds, of.p999_seconds, max].map(Cell::number)
}

impl Table {
    pub(crate) fn new(columns: impl IntoIterator<Item = (&'static str, Unit)>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    pub(crate) fn push(&mut self, row: impl IntoIterator<Item = Cell>) {
        let row: Vec<_> = row.into_iter().collect();
        assert_eq!(row.len(), self.columns.len(), "a row has a cell for each column");
        self.rows.push(row);
    }

    /// A table of just these columns.
    pub(crate) fn select(&self, names: &[&str]) -> Self {
        let position = |name| self.columns.iter().position(|(column, _)| column == name);
        let kept: Vec<_> = names.iter().map(|name| position(name).expect("it exists")).collect();
        let rows = self.rows.iter().map(|row| kept.iter().map(|&at| row[at].clone()).collect());
        Self { columns: kept.iter().map(|&at| self.columns[at]).collect(), rows: rows.collect() }
    }

    fn shown(&self, escape: fn(&str) -> String) -> impl Iterator<Item = Vec<String>> {
        self.rows.iter().map(move |row| {
            let cells = row.iter().zip(&self.columns);
            cells.map(|(cell, &(_, unit))| escape(&cell.show(unit))).collect()
        })
    }

    pub fn to_text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING).set_header(self.columns.iter().map(|(name, _)| name));
        table.add_rows(self.shown(printable));
        for (column, (_, unit)) in table.column_iter_mut().zip(&self.columns) {
            column.set_padding((0, 2));
            if *unit != Unit::Text {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt()
    }

    pub(crate) fn to_markdown(&self) -> String {
        let header = self.columns.iter().map(|(name, _)| name.to_string()).collect();
        let rule = |&(_, unit)| if unit == Unit::Text { "---" } else { "---:" }.to_owned();
        let rows = [header, self.columns.iter().map(rule).collect()].into_iter();
        let lines = rows.chain(self.shown(markdown_text));
        lines.map(|row| format!("| {} |", row.join(" | "))).collect::<Vec<_>>().join("\n")
    }

    /// Numbers in full and without a prefix, under headers that end with their unit.
    pub fn to_csv(&self) -> String {
        let header = |&(name, unit): &(&str, Unit)| {
            let name = name.replace("/s", " per second").replace(' ', "_").replace('.', "");
            if unit == Unit::Seconds { name + "_seconds" } else { name }
        };
        let field = |cell: &Cell| match cell {
            Cell::Number(value) | Cell::Measure(value, _) => value.to_string(),
            Cell::Text(text) | Cell::Alert(text) | Cell::Link(text, _) => spreadsheet_text(text),
            Cell::Empty => String::new(),
        };
        let mut csv = csv::Writer::from_writer(Vec::new());
        let rows = self.rows.iter().map(|row| row.iter().map(field).collect::<Vec<_>>());
        for record in [self.columns.iter().map(header).collect()].into_iter().chain(rows) {
            csv.write_record(record).expect("rows are of one length, and memory takes them");
        }
        String::from_utf8(csv.into_inner().expect("memory takes it")).expect("all of it is text")
    }
}

pub(crate) fn markdown_text(text: &str) -> String {
    let letters: Vec<char> = printable(text).chars().collect();
    let in_word = |at: usize| letters.get(at).is_some_and(|letter| letter.is_alphanumeric());
    let mut escaped = String::new();
    for (at, &letter) in letters.iter().enumerate() {
        // An underscore between letters is no emphasis, and most metrics have some.
        let marks = letter == '_' && !(in_word(at.wrapping_sub(1)) && in_word(at + 1));
        if marks || "\\`*[]<>|&#~$!@".contains(letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

/// A spreadsheet runs a field that starts like a formula, unless an apostrophe comes first.
fn spreadsheet_text(text: &str) -> String {
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if formula || text.starts_with(['\t', '\r']) { format!("'{text}") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> Table {
        let mut table = Table::new([("keys/s", Unit::Text), ("p99.9", Unit::Seconds)]);
        table.push([Cell::text(text), Cell::Number(-0.00125)]);
        table
    }

    #[test]
    fn a_spreadsheet_gets_text_as_text_and_numbers_as_numbers() {
        let expected = "keys_per_second,p999_seconds\n\"'=SUM(A1,\"\"x\"\")\",-0.00125\n";
        assert_eq!(table("=SUM(A1,\"x\")").to_csv(), expected);
    }

    #[test]
    fn text_cannot_break_out_of_a_markdown_or_terminal_row() {
        let markdown = table("a_b|\n<img> _[x](y)_").to_markdown();
        let row = r"| a_b\|\\n\<img\> \_\[x\](y)\_ | -1.25 ms |";
        assert_eq!(markdown.lines().skip(2).collect::<Vec<_>>(), [row]);
        assert!(table("\x1b[2J\n").to_text().contains(r"\u{1b}[2J\n"));
    }
}
