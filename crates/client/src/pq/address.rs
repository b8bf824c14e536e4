//! The hosts of a multi-host connection string.

/// One host of a connection string. An empty part is not overridden, so the string's applies.
#[derive(Clone, Default, PartialEq)]
pub struct Address {
    pub(super) host: String,
    pub(super) hostaddr: String,
    pub(super) port: String,
}

impl Address {
    /// Whether this is the host that a connection has reached. libpq reports every part of that.
    pub(super) fn matches(&self, reached: &Self) -> bool {
        let agrees = |given: &str, actual: &str| given.is_empty() || given == actual;
        agrees(&self.host, &reached.host)
            && agrees(&self.hostaddr, &reached.hostaddr)
            && self.port == reached.port
    }

    /// Splits libpq's comma-separated lists. A single port applies to all hosts.
    pub(super) fn each_of(lists: &Self) -> Vec<Self> {
        const DEFAULT_PORT: &str = "5432";
        let count = lists.host.split(',').count().max(lists.hostaddr.split(',').count());
        let item = |list: &str, index| list.split(',').nth(index).unwrap_or_default().to_owned();
        let address = |index| {
            let port = item(&lists.port, if lists.port.contains(',') { index } else { 0 });
            Self {
                host: item(&lists.host, index),
                hostaddr: item(&lists.hostaddr, index),
                port: if port.is_empty() { DEFAULT_PORT.into() } else { port },
            }
        };
        (0..count).map(address).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(host: &str, port: &str) -> Vec<String> {
        let lists = Address { host: host.into(), hostaddr: String::new(), port: port.into() };
        Address::each_of(&lists).iter().map(|each| format!("{}:{}", each.host, each.port)).collect()
    }

    #[test]
    fn ports_are_matched_to_hosts_as_libpq_matches_them() {
        assert_eq!(servers("a,b", "1"), ["a:1", "b:1"]);
        assert_eq!(servers("a,b,c", "1,,3"), ["a:1", "b:5432", "c:3"]);
    }
}
