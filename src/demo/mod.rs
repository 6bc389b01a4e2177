#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Role {
    A,
}
pub fn run(_: bool, _: bool) -> anyhow::Result<()> {
    Ok(())
}
pub fn serve(_: Role) -> anyhow::Result<()> {
    Ok(())
}
