//! placeholder
pub fn base_names(_: &troupe_config::Dirs) -> Result<Vec<String>, troupe_config::ConfigError> {
    Ok(Vec::new())
}
