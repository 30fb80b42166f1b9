"""Applying a tenant's overrides, or a fold budget from the command line, to a config."""

from typing import Any

from msgspec.structs import asdict, replace

from foldline.config.schema import Config, Section, TenantOverrides


def inherit_tenant_keys(config: Config, tenant_tables: dict[str, Any]) -> Config:
    """Give each tenant's sections the top-level value of each key that its TOML table in `tenant_tables` omits."""
    tenants = {}
    for tenant_name, overrides in config.tenants.items():
        sections = {
            name: replace(getattr(config, name), **{key: getattr(section, key) for key in table})
            for name, table in tenant_tables[tenant_name].items()
            if isinstance(section := getattr(overrides, name), Section)
        }
        tenants[tenant_name] = replace(overrides, **sections)
    return replace(config, tenants=tenants)


def select_tenant_config(config: Config, tenant_name: str = "default") -> Config:
    """Return the config that applies to `tenant_name`. It has no `tenants`."""
    overrides = asdict(config.tenants.get(tenant_name, TenantOverrides()))
    sections = {name: section for name, section in overrides.items() if section is not None}
    return replace(config, tenants={}, **sections)


def replace_fold_budget(config: Config, budget: int | None) -> Config:
    """Return `config` with `fold.budget` set to `budget` for every tenant, or unchanged if `budget` is None."""
    if budget is None:
        return config
    tenants = {
        name: replace(overrides, fold=overrides.fold and replace(overrides.fold, budget=budget))
        for name, overrides in config.tenants.items()
    }
    return replace(config, fold=replace(config.fold, budget=budget), tenants=tenants)
