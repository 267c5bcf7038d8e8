//! The `traceparent` header of W3C Trace Context.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parent {
    pub trace_id: u128,
    pub span_id: u64,
    pub sampled: bool,
}

impl Parent {
    /// `None` for a header that is not valid, which counts as no header.
    pub fn parse(header: &[u8]) -> Option<Self> {
        let mut fields = header.split(|byte| *byte == b'-');
        let mut field = |digits| hex_number(fields.next().filter(|field| field.len() == digits)?);
        let (version, trace_id, span_id, flags) = (field(2)?, field(32)?, field(16)?, field(2)?);
        // Later versions may add fields.
        let is_known = version != 0xff && (version != 0 || fields.next().is_none());
        let parent = Self { trace_id, span_id: span_id as u64, sampled: flags & 1 == 1 };
        (is_known && trace_id != 0 && span_id != 0).then_some(parent)
    }
}

fn hex_number(digits: &[u8]) -> Option<u128> {
    digits.iter().try_fold(0, |number, digit| {
        let value = char::from(*digit).to_digit(16).filter(|_| !digit.is_ascii_uppercase())?;
        Some(number << 4 | u128::from(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_only_valid_headers() {
        let parse = |form: &str| {
            let header = form.replace('T', &format!("{:032x}", 0xab)).replace('S', &format!("{:016x}", 0xcd));
            Parent::parse(header.as_bytes())
        };
        for (form, sampled) in [("00-T-S-01", true), ("00-T-S-02", false), ("01-T-S-03-more", true)] {
            assert_eq!(parse(form), Some(Parent { trace_id: 0xab, span_id: 0xcd, sampled }), "{form}");
        }
        let zeros = [format!("00-{:032}-S-01", 0), format!("00-T-{:016}-01", 0)];
        let malformed = ["", "00-T-S", "00-S-T-01", "00-T-S-01-more", "ff-T-S-01", "00-T-S-0A", "00-T-S-+1"];
        for form in zeros.iter().map(String::as_str).chain(malformed) {
            assert_eq!(parse(form), None, "{form}");
        }
    }
}
