//! Our end of the script that gives GDB and LLDB their `emb` commands.
//!
//! The script starts `embdbg shim` for each command. That sends requests as lines of JSON, the last of
//! which is the output. In a process of its own, it cannot crash the debugger.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::CommandFactory;
use emb_decoder::elf::{Elf, Registers};
use emb_decoder::memory::{Memory, MemoryError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::debuggee::Debuggee;
use crate::listing::{InDebugger, Typist, run_typed};

const SCRIPT: &str = include_str!("../shim/emb_debugger.py");
const SCRIPT_NAME: &str = "emb_debugger.py";

/// A debugger that the script supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs)]
pub enum Debugger {
    Gdb,
    Lldb,
}

/// The script, set to run the `embdbg` at this path.
pub fn script(embdbg: &Path) -> Result<String> {
    let mut commands = serde_json::Map::new();
    let mut all = InDebugger::command().disable_help_subcommand(true);
    all.build();
    for command in all.get_subcommands_mut() {
        let options = command
            .get_arguments()
            .filter_map(|option| option.get_long());
        let options: Vec<_> = options.map(|name| format!("--{name}")).collect();
        let help = command.render_help().to_string();
        commands.insert(
            command.get_name().into(),
            json!({ "help": help.trim_end(), "options": options }),
        );
    }
    let embdbg = embdbg
        .to_str()
        .context("embdbg's path is not Unicode; install it elsewhere")?;
    // JSON strings, and lists and maps of them, are also Python literals.
    Ok(SCRIPT
        .replacen("Any]] = {}", &format!("Any]] = {}", json!(commands)), 1)
        .replacen("str = \"embdbg\"", &format!("str = {}", json!(embdbg)), 1))
}

/// Saves the script under `home` and has the debugger load it at start-up. Returns the init file.
pub fn set_up(debugger: Debugger, embdbg: &Path, home: &Path) -> Result<PathBuf> {
    let failed = |path: &Path, cause| {
        anyhow!(
            "cannot write {}: {cause}; check its permissions",
            path.display()
        )
    };
    let config = (std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from))
        .filter(|path| path.is_absolute())
        .unwrap_or_else(|| home.join(".config"));
    let (directory, path) = (config.join("emb"), config.join("emb").join(SCRIPT_NAME));
    std::fs::create_dir_all(&directory).map_err(|cause| failed(&directory, cause))?;
    std::fs::write(&path, script(embdbg)?).map_err(|cause| failed(&path, cause))?;

    let (init, line) = match debugger {
        Debugger::Lldb => (
            home.join(".lldbinit"),
            format!("command script import {path:?}"),
        ),
        Debugger::Gdb => {
            // GDB reads only the first of these that exists.
            let preferred = Some(config.join("gdb/gdbinit")).filter(|init| init.exists());
            (
                preferred.unwrap_or_else(|| home.join(".gdbinit")),
                format!("source {}", path.display()),
            )
        }
    };
    let append = || {
        let mut file = std::fs::File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&init)?;
        let mut present = Vec::new();
        std::io::Read::read_to_end(&mut file, &mut present)?;
        if present
            .split(|&byte| byte == b'\n')
            .any(|old| old.trim_ascii() == line.as_bytes())
        {
            return Ok(());
        }
        let separator = if present.is_empty() || present.ends_with(b"\n") {
            ""
        } else {
            "\n"
        };
        writeln!(file, "{separator}{line}")
    };
    append().map_err(|cause| failed(&init, cause))?;
    Ok(init)
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Request<'a> {
    Read(u64, usize),
    Registers(&'a [&'a str]),
    Output(String),
    Error(String),
}

struct Pipe<'a> {
    replies: &'a mut dyn BufRead,
    requests: &'a mut dyn Write,
}

impl Pipe<'_> {
    fn send(&mut self, request: &Request<'_>) -> Result<()> {
        self.requests
            .write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        Ok(self.requests.flush()?)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request<'_>) -> Result<T> {
        self.send(request)?;
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        serde_json::from_str(&line).context("the debugger did not answer")
    }
}

impl Memory for Pipe<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let length = bytes.len();
        let reply: Option<String> = (self.ask(&Request::Read(address, length)))
            .map_err(|e| MemoryError::Link(e.to_string()))?;
        (reply.and_then(|digits| hex::decode_to_slice(digits, bytes).ok()))
            .ok_or(MemoryError::Unreadable { address, length })
    }
}

impl Debuggee for Pipe<'_> {
    fn registers(&mut self) -> Result<Option<Registers>> {
        let values: BTreeMap<String, Option<u32>> =
            self.ask(&Request::Registers(&Registers::NAMES))?;
        Ok(Some(Registers::by_name(|name| *values.get(name)?)))
    }
}

/// Runs one command for the script.
pub fn answer(
    elf: &Path,
    words: &[String],
    replies: &mut dyn BufRead,
    requests: &mut dyn Write,
) -> Result<()> {
    let mut pipe = Pipe { replies, requests };
    let output = Elf::open(elf)
        .map_err(Into::into)
        .and_then(|elf| run_typed(words, Typist::Owner, &elf, &mut pipe));
    pipe.send(&output.map_or_else(
        |error| Request::Error(format!("{error:#}")),
        Request::Output,
    ))
}
