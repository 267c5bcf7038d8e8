//! Between the protocol's fields and our types.

use std::fmt::Display;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use prost::Message;
use quotaline_proto::v1::LimitStatus;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use crate::limiter::Applied;

const MAX_TEXT_BYTES: usize = 1024;
const MAX_ROWS: u32 = 1000;
/// A reply stays under the 4 MiB that gRPC clients take by default.
const MAX_PAGE_BYTES: usize = 3 * 1024 * 1024;
pub const USUAL_ROWS: u32 = 100;

pub fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

pub fn duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

/// As the decision ports give it.
pub fn limit_status(applied: Applied) -> LimitStatus {
    // Both views of the protocol have one encoding.
    let encoded = crate::doors::check::limit_status(applied).encode_to_vec();
    LimitStatus::decode(&*encoded).unwrap_or_default()
}

/// A status travels in a header, which gRPC clients cap at 8 KiB, and percent-encoding can triple it.
pub fn excerpt(message: impl Display) -> String {
    let message = message.to_string();
    match message.split_at(message.floor_char_boundary(2000)) {
        (whole, "") => whole.into(),
        (start, _) => format!("{start}…"),
    }
}

/// For a short field that goes to the database.
pub fn check_text(field: &str, text: &str) -> Result<(), Status> {
    check_long_text(field, text, MAX_TEXT_BYTES)
}

pub fn check_long_text(field: &str, text: &str, most: usize) -> Result<(), Status> {
    let fault = match text.len() {
        bytes if bytes > most => format!("it has {bytes} bytes, and at most {most} are allowed"),
        _ if text.contains('\0') => "it holds a NUL character".into(),
        _ => return Ok(()),
    };
    Err(Status::invalid_argument(format!("{field}: {fault}")))
}

/// How many rows to give, when `asked` for.
pub fn row_count(asked: u32, usual: u32) -> usize {
    (if asked == 0 { usual } else { asked.min(MAX_ROWS) }) as usize
}

/// A page of a list that is in the order of some key.
pub struct Page<K> {
    size: usize,
    /// The key of the last row of the page before.
    pub after: Option<K>,
}

impl<K: Serialize + DeserializeOwned> Page<K> {
    pub fn new(size: u32, token: &str) -> Result<Self, Status> {
        let decode = || {
            let key = URL_SAFE_NO_PAD.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
            key.ok_or_else(|| Status::invalid_argument("page_token: it is not from this list"))
        };
        Ok(Self { size: row_count(size, USUAL_ROWS), after: (!token.is_empty()).then(decode).transpose()? })
    }

    /// One more than is given, which tells whether there is a next page.
    pub fn rows_to_read(&self) -> u32 {
        self.size as u32 + 1
    }

    /// Cuts `rows` to the page, and gives the token of the next.
    pub fn finish<T: Message>(&self, rows: &mut Vec<T>, key: impl FnOnce(&T) -> K) -> String {
        let mut bytes = 0;
        let fits = |row: &&T| {
            bytes += row.encoded_len();
            bytes <= MAX_PAGE_BYTES
        };
        let size = rows.iter().take(self.size).take_while(fits).count().max(1);
        if rows.len() <= size {
            return String::new();
        }
        rows.truncate(size);
        let json = rows.last().and_then(|last| serde_json::to_vec(&key(last)).ok());
        URL_SAFE_NO_PAD.encode(json.unwrap_or_default())
    }
}
