//! A connection to an RTT server. OpenOCD and pyOCD send a channel's bytes and nothing else.
//!
//! J-Link starts with a banner, and serves channel 0 unless it gets a configuration string in the
//! first 100 ms. The others would pass that string to the firmware as input, so it is sent only
//! where the user, the port or the banner says that this is J-Link.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::LinkError;

const J_LINK_PORT: u16 = 19021;
const FIRST_LINE: &[u8] = b"SEGGER J-Link";
const LAST_LINE: &[u8] = b"Process:";
const MAX_LINE_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Wanted {
    /// With the channel's number, if the user gave it.
    Trace(Option<u8>),
    Log,
}

#[derive(PartialEq)]
enum Banner {
    Possible,
    Begun,
    Over,
}

pub(super) struct Server {
    stream: TcpStream,
    /// The channel that J-Link has yet to be asked for.
    request: Option<u8>,
    banner: Banner,
    /// Bytes that may be a line of the banner.
    held: Vec<u8>,
}

impl Server {
    pub(super) fn connect(
        address: &str,
        wanted: Wanted,
        read_timeout: Duration,
    ) -> Result<Self, LinkError> {
        Self::open(address, wanted, read_timeout).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::InvalidInput => "Write it as HOST:PORT, such as localhost:9091.",
                _ => "Start the RTT server first; in OpenOCD, with `rtt server start PORT 1`.",
            };
            LinkError::because(format!("cannot connect to {address}"), &error, advice)
        })
    }

    fn open(address: &str, wanted: Wanted, read_timeout: Duration) -> io::Result<Self> {
        let stream = crate::tcp::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(read_timeout))?;
        let is_j_link =
            stream.peer_addr()?.port() == J_LINK_PORT || matches!(wanted, Wanted::Trace(Some(_)));
        let request = match wanted {
            Wanted::Trace(channel) => Some(channel.unwrap_or(1)),
            Wanted::Log => None,
        };
        let mut server = Self {
            stream,
            request,
            banner: Banner::Possible,
            held: Vec::new(),
        };
        if is_j_link {
            server.ask_for_channel()?;
        }
        Ok(server)
    }

    fn ask_for_channel(&mut self) -> io::Result<()> {
        match self.request.take() {
            Some(channel) => self
                .stream
                .write_all(format!("$$SEGGER_TELNET_ConfigStr=RTTCh;{channel}$$").as_bytes()),
            None => Ok(()),
        }
    }

    /// Takes one more byte of what may be the banner.
    fn read_banner(&mut self) -> io::Result<()> {
        let mut byte = 0;
        self.stream.read_exact(std::slice::from_mut(&mut byte))?;
        self.held.push(byte);
        let is_text = matches!(byte, b' '..=b'~' | b'\r') && self.held.len() < MAX_LINE_BYTES;
        match self.banner {
            Banner::Possible if self.held == FIRST_LINE => {
                self.banner = Banner::Begun;
                self.ask_for_channel()?;
            }
            Banner::Possible if FIRST_LINE.starts_with(&self.held) => {}
            Banner::Begun if is_text => {}
            Banner::Begun if byte == b'\n' => {
                if std::mem::take(&mut self.held).starts_with(LAST_LINE) {
                    self.banner = Banner::Over;
                }
            }
            _ => self.banner = Banner::Over,
        }
        Ok(())
    }
}

impl Read for Server {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.banner != Banner::Over {
            match self.read_banner() {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                result => result?,
            }
        }
        if self.held.is_empty() {
            return self.stream.read(buffer);
        }
        let length = self.held.as_slice().read(buffer)?;
        self.held.drain(..length);
        Ok(length)
    }
}
