//! Text in aligned columns.

use std::fmt;

use anstyle::Style;

/// The style of headings. Print through `anstream`, which drops it where colour is unwanted.
pub const HEADING: Style = Style::new().bold();

/// A table whose columns are as wide as their contents. One without rows displays as nothing.
#[derive(Clone, Debug)]
pub struct TextTable {
    rows: Vec<Vec<String>>,
    right: Vec<bool>,
}

impl TextTable {
    /// A table with these headings. A column whose heading starts with `>` is aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        let plain = headings.iter().map(|h| h.trim_start_matches('>').into());
        Self {
            rows: vec![plain.collect()],
            right: headings.iter().map(|h| h.starts_with('>')).collect(),
        }
    }

    /// Adds a row, with a cell for each heading.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// The headings, and then each row.
    pub fn rows(&self) -> impl Iterator<Item = &[String]> {
        self.rows.iter().map(Vec::as_slice)
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for TextTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return Ok(());
        }
        let mut widths = vec![0; self.right.len()];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        let spaces = " ".repeat(widths.iter().copied().max().unwrap_or(0));
        let mut line = String::new();
        for (index, row) in self.rows.iter().enumerate() {
            line.clear();
            for ((cell, width), &right) in row.iter().zip(&widths).zip(&self.right) {
                let padding = &spaces[..width - cell.chars().count()];
                line.extend(match right {
                    true => [padding, cell, "  "],
                    false => [cell, padding, "  "],
                });
            }
            match index {
                0 => writeln!(f, "{HEADING}{}{HEADING:#}", line.trim_end())?,
                _ => writeln!(f, "{}", line.trim_end())?,
            }
        }
        Ok(())
    }
}
