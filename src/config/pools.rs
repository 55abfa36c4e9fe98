//! The config's `pools`: settings that are laid over the rest on some nodes.

use super::{
    gates::read_node_selector,
    keys,
    reader::{Mistakes, Table},
};
use crate::model::{names, plan::Pool};

const MAX_POOLS: usize = 32;

pub struct Layer<'a> {
    pub pool: Pool,
    pub table: Table<'a>,
}

pub fn read<'a>(root: &Table<'a>) -> Vec<Layer<'a>> {
    let mut layers = Vec::<Layer>::new();
    for item in root.limited_list("pools", MAX_POOLS) {
        let Some(table) = item.table(keys::POOL) else {
            continue;
        };
        let is_name = |text: &str| !text.is_empty() && names::is_label_value(text);
        let name = table.require("name").and_then(|field| {
            let name = field.text_that(
                is_name,
                "a name of at most 63 letters, digits, '-', '_' or '.'",
            )?;
            if layers.iter().any(|other| other.pool.name == name) {
                field.complain(format_args!("another pool is named {name:?}"));
            }
            Some(name)
        });
        if table.get_even_if_empty("nodeSelector").is_none() {
            table.require("nodeSelector");
        }
        table.read("pods", |field| field.table(keys::POOL_PODS));
        let pool = Pool {
            name: name.unwrap_or_default().to_owned(),
            nodes: read_node_selector(&table),
        };
        layers.push(Layer { pool, table });
    }
    layers
}

/// Reads the config with no pool, with each alone and with all, so that no change of labels can break it.
pub fn try_all(root: &Table, layers: &[Layer], mistakes: &Mistakes, read: impl Fn(&Table)) {
    read(root);
    for Layer { pool, table } in layers {
        let note = format!(" (with the pool {})", pool.name);
        mistakes.noting(&note, || read(&root.overlaid([table])));
    }
    if layers.len() > 1 && mistakes.is_empty() {
        read(&root.overlaid(layers.iter().map(|layer| &layer.table)));
        mistakes.append_to_all(" (with all pools together)");
    }
}
