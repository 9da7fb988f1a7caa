use std::io;

/// An error that closes the connection, because the peer has broken the protocol or a limit.
pub(crate) fn protocol_error(fault: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault)
}
