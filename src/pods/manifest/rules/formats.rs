//! The forms that Kubernetes demands of names and other strings.

use crate::model::names;

pub const PULL_POLICIES: &str = "Always, IfNotPresent, Never";

pub struct Format {
    test: fn(&str) -> bool,
    /// Completes "must be".
    pub described: &'static str,
}

impl Format {
    pub fn fits(&self, text: &str) -> bool {
        (self.test)(text)
    }
}

pub const QUALIFIED_NAME: Format = Format {
    test: names::is_qualified_name,
    described: "a name of up to 63 letters, digits and inner '-', '_' or '.', after an optional DNS name and '/'",
};

pub const SUBDOMAIN: Format = Format {
    test: names::is_dns_subdomain,
    described: "a DNS name: up to 253 lower-case letters, digits and inner '-' or '.'",
};

pub const DNS_LABEL: Format = Format {
    test: names::is_dns_label,
    described: "a DNS label: up to 63 lower-case letters, digits and inner '-'",
};

pub const LABEL_VALUE: Format = Format {
    test: names::is_label_value,
    described: "empty, or up to 63 letters, digits and inner '-', '_' or '.'",
};

pub const PORT_NAME: Format = Format {
    test: |text| {
        text.len() <= 15
            && names::is_dns_label(text)
            && !text.contains("--")
            && text.contains(char::is_lowercase)
    },
    described: "a port name: up to 15 lower-case letters, digits and single inner '-', with at least one letter",
};

pub const HEADER_NAME: Format = Format {
    test: |text| is_made_of(text, "-"),
    described: "made of letters, digits and '-'",
};

pub const STRICT_ENV_NAME: Format = Format {
    test: |text| {
        is_made_of(text, "-_.")
            && !text.starts_with(char::is_numeric)
            && text != "."
            && !text.starts_with("..")
    },
    described: "made of letters, digits, '-', '_' and '.', and not start with a digit or '..'",
};

pub const ENV_NAME: Format = Format {
    test: |text| {
        text.bytes()
            .all(|byte| matches!(byte, b' '..=b'~') && byte != b'=')
    },
    described: "printable ASCII without '='",
};

pub const SYSCTL_NAME: Format = Format {
    test: |text| {
        let is_word = |part| names::is_lower_word(part, 253, b"-_");
        text.len() <= 253 && text.split(['.', '/']).all(is_word)
    },
    described: "lower-case words joined by '.' or '/'",
};

pub const IP_ADDRESS: Format = Format {
    // Unlike Rust, Kubernetes allows leading zeros.
    test: |text| {
        let is_byte = |part: &str| is_made_of(part, "") && part.parse::<u8>().is_ok();
        text.parse::<std::net::Ipv6Addr>().is_ok() || text.split('.').map(is_byte).eq([true; 4])
    },
    described: "an IP address",
};

pub const PATH: Format = Format {
    test: |text| text.split('/').all(|part| part != ".."),
    described: "a path without '..'",
};

pub const RELATIVE_PATH: Format = Format {
    test: |text| PATH.fits(text) && !text.starts_with('/'),
    described: "a relative path without '..'",
};

pub const TRIMMED: Format = Format {
    test: |text| text.trim() == text,
    described: "free of spaces at its start and end",
};

/// Letters, digits and `others`, at least one in all.
fn is_made_of(text: &str, others: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|next| next.is_ascii_alphanumeric() || others.contains(next))
}
