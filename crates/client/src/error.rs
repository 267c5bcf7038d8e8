//! Tells an outage, which [`OnOutage`](crate::OnOutage) may answer for, from a mistake, which it must not.

use std::error::Error as _;
use std::{io, iter};

use tonic::{Code, Status};

/// Why there is no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The client's settings are wrong, or TLS refuses them.
    #[error("cannot use Quotaline with these settings: {0}")]
    Settings(String),
    /// The request is wrong, as with an unknown domain or an expired ticket. Sending it again will not help.
    #[error("Quotaline rejected the request: {message}")]
    Rejected {
        /// The gRPC status code.
        code: Code,
        /// The cause, in the server's words.
        message: String,
    },
    /// The server is out of reach, too slow or failing.
    #[error("Quotaline is not answering: {0}")]
    Outage(String),
}

impl Error {
    pub(crate) fn from_status(status: Status) -> Self {
        // Only a status that the transport made up has a source, and then its code says little.
        if let Some(cause) = iter::successors(status.source(), |&error| error.source()).last() {
            return match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
                Some(tls) if tls.is::<rustls::Error>() => Self::Settings(tls.to_string()),
                _ => Self::Outage(cause.to_string()),
            };
        }
        let message = status.message().to_owned();
        match status.code() {
            Code::Unavailable
            | Code::DeadlineExceeded
            | Code::Cancelled
            | Code::Aborted
            | Code::Internal
            | Code::Unknown => Self::Outage(message),
            code => Self::Rejected { code, message },
        }
    }

    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Outage(_))
    }
}
