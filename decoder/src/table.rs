//! Text in aligned columns.

use std::fmt::{self, Write};
use std::iter::repeat;
use std::ops::Range;

use anstyle::Style;

/// The style of headings. Print through `anstream`, which drops it where colour is unwanted.
pub const HEADING: Style = Style::new().bold();

/// A table whose columns are as wide as their contents. One without rows displays as nothing.
#[derive(Clone, Debug, Default)]
pub struct TextTable {
    /// Every cell, end to end: a string for each would take most of the time of a long table.
    text: String,
    /// Where each cell lies in `text`, and its width.
    cells: Vec<(Range<usize>, usize)>,
    /// Which cells each row has.
    rows: Vec<Range<usize>>,
    widths: Vec<usize>,
    right: Vec<bool>,
    /// The style of the first row, if that is the headings.
    heading: Option<Style>,
}

impl TextTable {
    /// A table with these headings. A column whose heading starts with `>` is aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        Self {
            heading: Some(HEADING),
            ..Self::with_headings(headings)
        }
    }

    /// The same with no styles, for a debugger's console.
    pub fn with_headings(headings: &[&str]) -> Self {
        let mut table = Self {
            right: headings.iter().map(|h| h.starts_with('>')).collect(),
            heading: Some(Style::new()),
            ..Self::default()
        };
        table.row(headings.iter().map(|h| h.trim_start_matches('>')));
        table
    }

    /// Adds a row, with a cell for each column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl fmt::Display>) {
        let first = self.cells.len();
        for (column, cell) in cells.into_iter().enumerate() {
            if column == self.widths.len() {
                self.widths.push(0);
            }
            self.widths[column] = self.widths[column].max(self.push(cell));
        }
        self.rows.push(first..self.cells.len());
    }

    /// Adds a line that spans the columns, and widens none.
    pub fn line(&mut self, text: String) {
        self.push(text);
        self.rows.push(self.cells.len() - 1..self.cells.len());
    }

    /// The headings, and then each row.
    pub fn rows(&self) -> impl Iterator<Item = impl Iterator<Item = &str>> {
        let text = |(place, _): &(Range<usize>, _)| &self.text[place.clone()];
        (self.rows.iter()).map(move |row| self.cells[row.clone()].iter().map(text))
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == usize::from(self.heading.is_some())
    }

    /// Returns the cell's width.
    fn push(&mut self, cell: impl fmt::Display) -> usize {
        let start = self.text.len();
        write!(self.text, "{cell}").expect("writing to a string cannot fail");
        let width = match &self.text[start..] {
            cell if cell.is_ascii() => cell.len(),
            cell => cell.chars().count(),
        };
        self.cells.push((start..self.text.len(), width));
        width
    }
}

impl fmt::Display for TextTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return Ok(());
        }
        let spaces = " ".repeat(self.widths.iter().copied().max().unwrap_or(0));
        let mut line = String::new();
        for (index, row) in self.rows.iter().enumerate() {
            line.clear();
            let widths = self.widths.iter().chain(repeat(&0));
            let columns = widths.zip(self.right.iter().chain(repeat(&false)));
            for ((place, own), (width, &right)) in self.cells[row.clone()].iter().zip(columns) {
                let (cell, padding) = (
                    &self.text[place.clone()],
                    &spaces[..width.saturating_sub(*own)],
                );
                line.extend(match right {
                    true => [padding, cell, "  "],
                    false => [cell, padding, "  "],
                });
            }
            match self.heading.filter(|_| index == 0) {
                Some(style) => writeln!(f, "{style}{}{style:#}", line.trim_end())?,
                None => writeln!(f, "{}", line.trim_end())?,
            }
        }
        Ok(())
    }
}
