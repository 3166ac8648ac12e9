//! Connecting to a server of any kind.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Connects to `HOST:PORT`, or to `:PORT` on this machine.
pub(crate) fn connect(address: &str) -> io::Result<TcpStream> {
    let host = if address.starts_with(':') {
        "localhost"
    } else {
        ""
    };
    let mut result = Err(ErrorKind::AddrNotAvailable.into());
    for candidate in format!("{host}{address}").to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&candidate, TIMEOUT));
    }
    result
}
