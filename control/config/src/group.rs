//! The `[group.N]` tables of node configurations and simulator scenarios.

use std::collections::{BTreeMap, HashMap};

use braid_syntax::{BoundedU32, ConfigDiagnostic, Text};
use braid_transport::{Coupling, Group};
use toml::Spanned;

/// The schema of a `[group.N]` table.
#[derive(Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupTable {
    #[serde(default)]
    coupling: Text<Coupling>,
    friendly_slow_start: Option<bool>,
    weight: Option<BoundedU32<1, 64>>,
}

impl GroupTable {
    /// Validates `tables`, and returns the groups by ID.
    pub fn validate_all(
        tables: &BTreeMap<Spanned<String>, Self>,
    ) -> Result<HashMap<u32, Group>, ConfigDiagnostic> {
        let mut groups = HashMap::new();
        for (key, table) in tables {
            let invalid_id = |_| {
                ConfigDiagnostic::new(
                    key.span(),
                    "a group's name must be its numeric ID",
                    "write it like [group.1]",
                )
            };
            let default = Group::new(key.get_ref().parse().map_err(invalid_id)?);
            let group = Group {
                coupling: table.coupling.0,
                friendly_slow_start: table.friendly_slow_start.unwrap_or(default.friendly_slow_start),
                weight: table.weight.map_or(default.weight, |weight| weight.0 as u8),
                ..default
            };
            if groups.insert(group.id, group).is_some() {
                return Err(ConfigDiagnostic::new(key.span(), "this group is set twice", "keep one table"));
            }
        }
        Ok(groups)
    }
}
