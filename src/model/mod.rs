//! The plain types that every other module speaks. Nothing here does I/O or imports the rest.

pub mod budget;
pub mod builtin_conditions;
pub mod change;
pub mod cluster_view;
pub mod condition;
pub mod event;
pub mod finding;
pub mod gate;
pub mod input;
pub mod integer;
pub mod line_format;
pub mod names;
pub mod node;
pub mod options;
pub mod plan;
pub mod plugin;
pub mod pod;
pub mod quantity;
pub mod recheck;
pub mod record;
pub mod rule;
pub mod selector;
pub mod series;
pub mod text;
pub mod time;
pub mod trigger;
