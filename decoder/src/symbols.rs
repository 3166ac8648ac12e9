//! Names for the numbers in a trace, whether they come from an ELF, a capture or the sim port.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

pub use emb_trace_format::descriptor::kernel_bit_name;
use serde::{Deserialize, Deserializer, Serialize};

/// The exception number of external interrupt 0.
const FIRST_IRQ: u32 = 16;

/// A place in the firmware's source. It displays as `src/uart.rs:41`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    /// From the workspace's root, or from the package's for a file outside it.
    #[serde(deserialize_with = "as_printable")]
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

impl SourceLine {
    /// Cuts an absolute path down to its package, as in `driver/src/uart.rs`: the rest is long, and
    /// would put the name of someone's home directory into every capture.
    pub fn new(path: &str, line: u32) -> Self {
        let mut parts: Vec<&str> = path.split(['/', '\\']).collect();
        if Self::is_absolute(path) {
            let source_directory = (parts.iter())
                .rposition(|part| ["src", "examples", "tests", "benches"].contains(part));
            parts.drain(
                ..source_directory
                    .unwrap_or(parts.len() - 1)
                    .saturating_sub(1),
            );
        }
        Self {
            file: printable(&parts.join("/")).into_owned(),
            line,
        }
    }

    /// Whether a path is absolute on the system that built the firmware, which need not be this one.
    pub(crate) fn is_absolute(path: &str) -> bool {
        path.starts_with(['/', '\\']) || path.get(1..2) == Some(":")
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A function of the firmware. It displays as `uart::parse_frames (src/uart.rs:41)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    /// Such as `uart::parse_frames`.
    #[serde(deserialize_with = "as_printable")]
    pub name: String,
    /// Absent without debug information.
    pub source: Option<SourceLine>,
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some(source) => write!(f, "{} ({source})", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// How serious a log message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Trace => "trace",
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Error => "error",
        })
    }
}

/// One decoded log message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    /// The trace clock's reading. Absent where the application stamps logs with a clock of its own.
    pub ticks: Option<u64>,
    /// Absent for `println!`.
    pub level: Option<Level>,
    /// The formatted message.
    #[serde(deserialize_with = "as_printable")]
    pub text: String,
    /// The statement that logged it.
    pub source: Option<SourceLine>,
}

/// Turns the bytes of the log channel into messages.
pub trait LogDecoder: Send {
    /// Takes the next bytes, cut anywhere, and appends the messages that they complete.
    /// Returns how many messages were damaged and skipped.
    fn feed(&mut self, bytes: &[u8], logs: &mut Vec<Log>) -> usize;
}

/// What one build of the firmware calls things. `None` means unknown; nothing is guessed.
///
/// A look-up may search debug information, so keep the answers that a hot loop needs.
pub trait Symbols: Send + Sync {
    /// The build that these names belong to.
    fn build_id(&self) -> Option<u32> {
        None
    }

    /// A thread, queue, item or other kernel object, such as `uart::DRIVER.rx_work`.
    fn object(&self, _id: u32) -> Option<String> {
        None
    }

    /// The handler of an exception number (16 is IRQ 0), such as `UART0`.
    fn interrupt(&self, _exception: u32) -> Option<String> {
        None
    }

    /// The handler of the work item or timer with this object id.
    fn handler(&self, _item: u32) -> Option<Function> {
        None
    }

    /// The function that holds a code address, with the line of its definition.
    fn function(&self, _address: u64) -> Option<Function> {
        None
    }

    /// The function that holds an instruction, with the line of that instruction.
    fn instruction(&self, _address: u32) -> Option<Function> {
        None
    }

    /// The static at an address, down to the kernel object in it.
    fn variable(&self, _address: u32) -> Option<String> {
        None
    }

    /// The call site with this site id.
    fn site(&self, _id: u32) -> Option<SourceLine> {
        None
    }

    /// The line of the application's span or value with this label id.
    fn label_site(&self, _id: u32) -> Option<SourceLine> {
        None
    }

    /// The name of the application's span or value with this label id.
    fn label_text(&self, _id: u32) -> Option<String> {
        None
    }

    /// The name that the firmware gave to bit `index` of a thread's notification word.
    fn bit(&self, _thread: u32, _index: u8) -> Option<String> {
        None
    }

    /// A decoder for the log channel, if the firmware logs and its formats are known.
    fn log_decoder(&self) -> Option<Box<dyn LogDecoder>> {
        None
    }

    /// What to show for an address that a partition passed: its name, or else the number.
    fn variable_label(&self, address: u32) -> String {
        let name = self.variable(address);
        name.map_or_else(
            || format!("{address:#010x}"),
            |name| printable(&name).into(),
        )
    }

    /// What to show for an object or exception: its name, or else its number.
    fn label(&self, id: u32) -> String {
        if id >= emb_trace_format::ObjectId::FIRST_OBJECT {
            return self.object(id).unwrap_or_else(|| format!("#{id:#x}"));
        }
        self.interrupt(id).unwrap_or_else(|| exception_label(id))
    }
}

/// Whether what happens in this exception is the kernel's own doing: the switch, and the faults
/// from which it saves the rest of the firmware.
pub fn is_kernels(exception: u32) -> bool {
    matches!(exception, 3..=7 | 14)
}

/// The architecture's name for an exception number, for use where the firmware's is unknown.
pub fn exception_label(exception: u32) -> String {
    match exception {
        0 => "main".into(),
        1 => "Reset".into(),
        2 => "NMI".into(),
        3 => "HardFault".into(),
        4 => "MemManage".into(),
        5 => "BusFault".into(),
        6 => "UsageFault".into(),
        7 => "SecureFault".into(),
        11 => "SVCall".into(),
        12 => "DebugMonitor".into(),
        14 => "PendSV".into(),
        15 => "SysTick".into(),
        FIRST_IRQ.. => format!("IRQ{}", exception - FIRST_IRQ),
        _ => format!("exception {exception}"),
    }
}

/// Escapes control characters, so that text from firmware cannot command a terminal or a debugger.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_command) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_command(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// A control character, or one that breaks the line or reverses the text after it.
fn is_command(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A capture may come from anyone, so its text is escaped as an ELF's is.
fn as_printable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(printable(&String::deserialize(deserializer)?).into_owned())
}

/// Knows no names: raw bytes decoded without their ELF.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoSymbols;

impl Symbols for NoSymbols {}

/// Names held as plain data, for a capture or a simulation to fill.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SymbolTable {
    /// See [`Symbols::build_id`].
    pub build_id: Option<u32>,
    /// By object id.
    pub objects: BTreeMap<u32, String>,
    /// By exception number.
    pub interrupts: BTreeMap<u32, String>,
    /// By the item's object id.
    pub handlers: BTreeMap<u32, Function>,
    /// By code address.
    pub functions: BTreeMap<u64, Function>,
    /// By the address of the instruction.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub instructions: BTreeMap<u32, Function>,
    /// By address.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<u32, String>,
    /// By site id.
    pub sites: BTreeMap<u32, SourceLine>,
    /// By label id.
    pub labels: BTreeMap<u32, String>,
    /// By label id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub label_sites: BTreeMap<u32, SourceLine>,
    /// By the thread's object id, then by bit index.
    pub bits: BTreeMap<u32, BTreeMap<u8, String>>,
}

impl SymbolTable {
    /// Adds the names in `more`, which is of the same build.
    pub fn merge(&mut self, more: Self) {
        self.build_id = more.build_id;
        self.objects.extend(more.objects);
        self.interrupts.extend(more.interrupts);
        self.handlers.extend(more.handlers);
        self.functions.extend(more.functions);
        self.instructions.extend(more.instructions);
        self.variables.extend(more.variables);
        self.sites.extend(more.sites);
        self.labels.extend(more.labels);
        self.label_sites.extend(more.label_sites);
        self.bits.extend(more.bits);
    }
}

impl Symbols for SymbolTable {
    fn build_id(&self) -> Option<u32> {
        self.build_id
    }

    fn object(&self, id: u32) -> Option<String> {
        self.objects.get(&id).cloned()
    }

    fn interrupt(&self, exception: u32) -> Option<String> {
        self.interrupts.get(&exception).cloned()
    }

    fn handler(&self, item: u32) -> Option<Function> {
        self.handlers.get(&item).cloned()
    }

    fn function(&self, address: u64) -> Option<Function> {
        self.functions.get(&address).cloned()
    }

    fn instruction(&self, address: u32) -> Option<Function> {
        self.instructions.get(&address).cloned()
    }

    fn variable(&self, address: u32) -> Option<String> {
        self.variables.get(&address).cloned()
    }

    fn site(&self, id: u32) -> Option<SourceLine> {
        self.sites.get(&id).cloned()
    }

    fn label_site(&self, id: u32) -> Option<SourceLine> {
        self.label_sites.get(&id).cloned()
    }

    fn label_text(&self, id: u32) -> Option<String> {
        self.labels.get(&id).cloned()
    }

    fn bit(&self, thread: u32, index: u8) -> Option<String> {
        self.bits.get(&thread)?.get(&index).cloned()
    }
}
