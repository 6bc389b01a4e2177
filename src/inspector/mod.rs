pub fn run(_: crate::state::Survey, _: bool, _: Option<&'static str>) -> anyhow::Result<()> {
    Ok(())
}
