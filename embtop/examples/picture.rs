//! Draws the README's picture: `cargo run -p embtop --example picture`.
//!
//! With a directory as its argument, it draws every view there, on a dark and a light background.

#[path = "../tests/support/screen.rs"]
mod screen;
#[path = "../tests/support/xterm.rs"]
mod xterm;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use embtop::{App, Look};
use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};
use screen::{Screen, VIEWS};

const CELL: (usize, usize) = (9, 18);
const MARGIN: usize = 10;
/// Each with its name, its text colour and its background.
const THEMES: [(&str, [&str; 2]); 2] = [
    ("dark", ["#dcdcdc", "#14161a"]),
    ("light", ["#1c1c1c", "#ffffff"]),
];

fn main() -> Result<()> {
    let Some(directory) = std::env::args_os().nth(1).map(PathBuf::from) else {
        let mut screen = Screen::of_scenario("slow-handler");
        screen.size = (110, 25);
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/embtop.svg");
        return Ok(std::fs::write(
            path,
            svg(&screen.run(4_108).draw(), THEMES[0].1)?,
        )?);
    };
    for scenario in ["uart", "slow-handler", "blocked-queue", "overload"] {
        let mut screen = Screen::of_scenario(scenario);
        screen.run(4_240);
        for (view, keys) in VIEWS {
            for ((theme, colours), size) in THEMES.into_iter().zip([(150, 40), (80, 24)]) {
                (screen.app, screen.size) = (App::new(Look::default()), size);
                let picture = svg(&screen.press(keys).draw(), colours)?;
                std::fs::write(
                    directory.join(format!("{scenario}-{view}-{theme}.svg")),
                    picture,
                )?;
            }
        }
    }
    Ok(())
}

/// The height in eighths of a cell, and the opacity, of a character that is a block.
/// Fonts leave seams between those.
fn block(symbol: &str) -> Option<(usize, f32)> {
    let eighths = "▁▂▃▄▅▆▇█"
        .find(symbol)
        .map(|at| (at / '█'.len_utf8() + 1, 1.0));
    eighths.or("░▒▓"
        .find(symbol)
        .map(|at| (8, (at / '▒'.len_utf8() + 1) as f32 / 4.0)))
}

fn svg(frame: &Buffer, [ink, paper]: [&str; 2]) -> Result<String> {
    let columns = usize::from(frame.area.width);
    let width = columns * CELL.0 + 2 * MARGIN;
    let height = usize::from(frame.area.height) * CELL.1 + 2 * MARGIN;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
         font-family='DejaVu Sans Mono,Menlo,Consolas,monospace' font-size='15'>\n\
         <rect width='{width}' height='{height}' rx='6' fill='{paper}'/>\n"
    );
    for (row, cells) in frame.content.chunks(columns).enumerate() {
        let (mut x, y) = (MARGIN, MARGIN + row * CELL.1);
        let is_text = |cell: &Cell| cell.symbol().is_ascii() && cell.symbol() != " ";
        let alike = |a: &Cell, b: &Cell| {
            a.style() == b.style() && (a.symbol() == b.symbol() || is_text(a) && is_text(b))
        };
        for run in cells.chunk_by(alike) {
            let (cell, length) = (&run[0], run.len() * CELL.0);
            let mut colour = match cell.fg {
                Color::Indexed(index) => xterm::rgb(index)
                    .iter()
                    .fold("#".into(), |hex: String, part| format!("{hex}{part:02x}")),
                _ => ink.to_owned(),
            };
            let mut rectangle = |eighths: usize, opacity: f32, colour: &str| {
                let height = (CELL.1 * eighths).div_ceil(8);
                writeln!(
                    svg,
                    "<rect x='{x}' y='{}' width='{length}' height='{height}' fill='{colour}' opacity='{opacity}'/>",
                    y + CELL.1 - height
                )
            };
            if cell.modifier.contains(Modifier::REVERSED) {
                rectangle(8, 1.0, &std::mem::replace(&mut colour, paper.into()))?;
            }
            if let Some((eighths, opacity)) = block(cell.symbol()) {
                rectangle(eighths, opacity, &colour)?;
            } else if cell.symbol() != " " {
                let text: String = run.iter().map(Cell::symbol).collect();
                let text = text.replace('&', "&amp;").replace('<', "&lt;");
                let weight = if cell.modifier.contains(Modifier::BOLD) {
                    " font-weight='bold'"
                } else {
                    ""
                };
                writeln!(
                    svg,
                    "<text x='{x}' y='{}' textLength='{length}' fill='{colour}'{weight}>{text}</text>",
                    y + 14
                )?;
            }
            x += length;
        }
    }
    Ok(svg + "</svg>\n")
}
