//! Aligned columns of text.

use std::fmt;

use emb_decoder::units::Ns;

/// Rows of cells. A row with one cell spans all columns.
#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn with_headings(headings: &[&str]) -> Self {
        Self {
            rows: vec![headings.iter().map(|heading| heading.to_string()).collect()],
        }
    }

    pub fn row(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }

    pub fn line(&mut self, text: String) {
        self.row([text]);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = Vec::new();
        for row in self.rows.iter().filter(|row| row.len() > 1) {
            widths.resize(widths.len().max(row.len()), 0);
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        for row in &self.rows {
            let widths = widths.iter().chain(std::iter::repeat(&0));
            let cells = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  "));
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

/// A value, or a dash where there is none.
pub fn or_dash(value: Option<impl fmt::Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// `in 3 ms`, or `2 ms overdue`.
pub fn due(nanos: i64) -> String {
    match u64::try_from(nanos) {
        Ok(left) => format!("in {}", Ns(left)),
        Err(_) => format!("{} overdue", Ns(nanos.unsigned_abs())),
    }
}
