//! How many nodes a gate may taint at once.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxNodes {
    Count(u32),
    /// Of the cluster's Nodes, rounded up.
    Percent(u32),
}

impl MaxNodes {
    /// Nothing for a percentage of Nodes that have not been counted.
    pub fn among(self, nodes: Option<u32>) -> Option<u32> {
        match self {
            Self::Count(count) => Some(count),
            Self::Percent(percent) => Some(nodes?.saturating_mul(percent).div_ceil(100)),
        }
    }
}

impl fmt::Display for MaxNodes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Count(count) => write!(formatter, "{count}"),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::MaxNodes::{Count, Percent};

    #[test]
    fn a_percentage_is_rounded_up_and_needs_a_count() {
        let caps = [1, 10, 11, 5000].map(|nodes| Percent(10).among(Some(nodes)));
        assert_eq!(caps, [1, 1, 2, 500].map(Some));
        assert_eq!(
            (Percent(10).among(None), Count(3).among(None)),
            (None, Some(3))
        );
    }
}
