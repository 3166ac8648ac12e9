//! What each key and mouse event means.

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEventKind,
};
use ratatui::layout::Position;

/// Something that the user asks for. Each view gives the movements its own meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Suspend,
    Repaint,
    Help,
    Tab(usize),
    NextTab(isize),
    Open,
    Back,
    /// Rows down.
    Move(isize),
    Page(isize),
    /// Steps to the right.
    Side(isize),
    First,
    Last,
    /// Steps closer.
    Zoom(i32),
    Sort,
    Reverse,
    Pause,
    Reset,
    Window,
    Filter,
    Search,
    /// To the next match, later or earlier.
    Match(isize),
    LogsOnly,
    Worst,
    Timeline,
    Events,
    SaveWorst,
    SaveRecent,
    /// Doublings of the speed.
    Speed(i32),
    /// Twentieths of the capture.
    Seek(i64),
    SeekTo,
    Click(Position),
    Wheel(isize),
    Type(char),
    Erase,
}

/// While `typing`, characters are text.
pub fn action(event: &Event, typing: bool) -> Option<Action> {
    match event {
        // Windows reports releases too.
        Event::Key(key) if key.kind != KeyEventKind::Release => key_action(key, typing),
        Event::Mouse(mouse) => match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => {
                Some(Action::Click(Position::new(mouse.column, mouse.row)))
            }
            MouseEventKind::Down(MouseButton::Right) => Some(Action::Back),
            MouseEventKind::ScrollUp => Some(Action::Wheel(-1)),
            MouseEventKind::ScrollDown => Some(Action::Wheel(1)),
            _ => None,
        },
        _ => None,
    }
}

fn key_action(key: &KeyEvent, typing: bool) -> Option<Action> {
    // AltGr, which types characters such as `[` on many keyboards, is reported as Control with Alt.
    let control =
        key.modifiers & (KeyModifiers::CONTROL | KeyModifiers::ALT) == KeyModifiers::CONTROL;
    Some(match key.code {
        KeyCode::Char('c') if control => Action::Quit,
        KeyCode::Char('z') if control => Action::Suspend,
        KeyCode::Char('l') if control => Action::Repaint,
        KeyCode::Char('d' | 'f') if control => Action::Page(1),
        KeyCode::Char('u' | 'b') if control => Action::Page(-1),
        KeyCode::Char('h') if control && typing => Action::Erase,
        KeyCode::Char(_) if control => return None,
        KeyCode::Char(character) if typing => Action::Type(character),
        KeyCode::Backspace if typing => Action::Erase,
        KeyCode::Enter => Action::Open,
        KeyCode::Esc | KeyCode::Backspace => Action::Back,
        KeyCode::Tab => Action::NextTab(1),
        KeyCode::BackTab => Action::NextTab(-1),
        KeyCode::Down | KeyCode::Char('j') => Action::Move(1),
        KeyCode::Up | KeyCode::Char('k') => Action::Move(-1),
        KeyCode::Right | KeyCode::Char('l') => Action::Side(1),
        KeyCode::Left | KeyCode::Char('h') => Action::Side(-1),
        KeyCode::PageDown => Action::Page(1),
        KeyCode::PageUp => Action::Page(-1),
        KeyCode::Home | KeyCode::Char('g') => Action::First,
        KeyCode::End | KeyCode::Char('G') => Action::Last,
        KeyCode::F(1) | KeyCode::Char('?') => Action::Help,
        KeyCode::Char(digit @ '1'..='7') => Action::Tab(digit as usize - '1' as usize),
        KeyCode::Char(character) => match character {
            'q' => Action::Quit,
            ' ' | 'p' => Action::Pause,
            '+' | '=' => Action::Zoom(1),
            '-' => Action::Zoom(-1),
            'o' => Action::Sort,
            'O' => Action::Reverse,
            'r' => Action::Reset,
            'a' => Action::Window,
            'f' => Action::Filter,
            '/' => Action::Search,
            'n' => Action::Match(-1),
            'N' => Action::Match(1),
            'L' => Action::LogsOnly,
            'w' => Action::Worst,
            't' => Action::Timeline,
            'e' => Action::Events,
            's' => Action::SaveWorst,
            'S' => Action::SaveRecent,
            '>' => Action::Speed(1),
            '<' => Action::Speed(-1),
            ']' => Action::Seek(1),
            '[' => Action::Seek(-1),
            ':' => Action::SeekTo,
            _ => return None,
        },
        _ => return None,
    })
}
