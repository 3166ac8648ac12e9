//! Colours and characters. Views draw in full colour and Unicode, and [`Look`] reduces the result.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};

// Mid-tones on the terminal's own background, which keep their contrast on black and on white.
pub const RED: Style = Style::new().fg(Color::Indexed(167));
pub const AMBER: Style = Style::new().fg(Color::Indexed(166));
pub const GREEN: Style = Style::new().fg(Color::Indexed(28));
pub const BLUE: Style = Style::new().fg(Color::Indexed(32));
pub const PURPLE: Style = Style::new().fg(Color::Indexed(133));
pub const TEAL: Style = Style::new().fg(Color::Indexed(30));
pub const FAINT: Style = Style::new().fg(Color::Indexed(244));
pub const UNCOLOURED: Style = Style::new().fg(Color::Reset);
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const ALARM: Style = RED.add_modifier(Modifier::BOLD);
pub const REVERSED: Style = Style::new().add_modifier(Modifier::REVERSED);

/// What a terminal can show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Look {
    /// It has no colour, or the user wants none.
    pub monochrome: bool,
    /// It has only ASCII.
    pub ascii: bool,
}

impl Look {
    /// Follows `NO_COLOR` and the locale.
    pub(crate) fn from_environment() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
            .into_iter()
            .find_map(variable);
        Self {
            monochrome: variable("NO_COLOR").is_some(),
            ascii: locale.is_some_and(|locale| !locale.to_lowercase().contains("utf")),
        }
    }

    pub(super) fn apply(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            if self.monochrome {
                cell.fg = Color::Reset;
            }
            if self.ascii && !cell.symbol().is_ascii() {
                cell.set_char(cell.symbol().chars().next().map_or('?', in_ascii));
            }
        }
    }
}

fn in_ascii(character: char) -> char {
    match character {
        '█' | '▇' => '#',
        '▓' | '▆' => '%',
        '▒' | '▅' => '=',
        '▄' | '╳' => 'x',
        '░' | '▃' => ':',
        '▂' | '─' | '–' => '-',
        '▁' => '_',
        '·' => '.',
        '…' => '~',
        '│' | '┃' | '▏' => '|',
        '●' => '*',
        '○' => 'o',
        '◉' => '@',
        '›' | '→' | '≥' => '>',
        '←' => '<',
        '↑' | '▲' => '^',
        '↓' | '▼' => 'v',
        '└' => '`',
        'µ' => 'u',
        '×' => 'x',
        _ => '?',
    }
}
