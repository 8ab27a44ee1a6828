import probops as po

FAMILIES = {
    "Normal": lambda v: po.Normal(v(-2, 2), v(0.5, 2)),
    "Gamma": lambda v: po.Gamma(v(0.5, 30), v(0.5, 2)),
    "Gamma, by scale": lambda v: po.Gamma(v(0.5, 30), scale=v(0.5, 2)),
    "StudentT": lambda v: po.StudentT(v(4.5, 30), v(-2, 2), v(0.5, 2)),
    "Uniform": lambda v: po.Uniform(v(-2, -1), v(1, 2)),
    "Binomial": lambda v: po.Binomial(v.counts(10, 200), v(0.1, 0.9)),
    "Binomial, by logits": lambda v: po.Binomial(v.counts(10, 200), logits=v(-2, 2)),
}
