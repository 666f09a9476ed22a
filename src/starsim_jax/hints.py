"""What to write in place of other libraries' names and keywords, whose nearest spelling here may mislead."""

from collections.abc import Container

_SPAN = "Say when by when=ss.schedule(start=, stop=), or give the times of rounds as when=."

# A call, an object or a keyword of the call; the words that other libraries have for it; and the advice.
OPTIONS = [
    (
        "ss.lognormal",
        "log_mean log_std log_sd meanlog sdlog mu sigma s loc scale",
        "It takes its own mean and std, not its logarithm's: mean=exp(mu + sigma**2 / 2) and "
        "std=mean * sqrt(exp(sigma**2) - 1).",
    ),
    ("ss.normal", "loc scale mu sigma", "Give mean= and std=."),
    ("ss.expon", "scale rate lam", "Give mean=, which is the scale, and 1 / rate."),
    ("ss.poisson", "lam rate mu", "Give mean=."),
    ("ss.gamma", "a k alpha rate beta theta", "Give shape= and scale=, which is 1 / rate; or mean= and std=."),
    ("ss.erlang", "k n shape rate", "Give the number of stages=, and the mean= of their sum."),
    ("ss.weibull", "c k mean std", "Give shape= and scale=. The mean is scale * gamma(1 + 1 / shape)."),
    ("ss.beta_dist", "a b alpha beta", "Give mean=a / (a + b) and std=sqrt(mean * (1 - mean) / (a + b + 1))."),
    ("ss.nbinom", "p prob k size mu dispersion", "Give mean= and the size n=. The variance is mean + mean**2 / n."),
    ("ss.student_t", "nu loc mu std sigma", "Give df=, mean= and scale=."),
    ("ss.truncnorm", "a b loc scale lower upper", "Give mean=, std=, low= and high=, all in the value's own unit."),
    ("ss.betabinom", "a b alpha beta rho phi p", "The model gives the chance. Give n= and concentration=, a + b."),
    ("ss.dirichlet", "alpha", "Give concentration=."),
    ("std", "detection_limit lod", "That belongs to the data: ss.SimData(..., detection_limit=)."),
    ("ss.constant", "v", "Give value=."),
    ("ss.par", "low high min max range", "Give bounds=[low, high]."),
    ("ss.par", "unit units", "Give the value in its unit: ss.par(ss.days(5))."),
    ("ss.timeseries", "interp interpolation method kind", "It is linear or, with step=True, holds each value."),
    ("ss.Transition", "prob", "For a chance in a period, give rate=ss.probperday(p); for a share of people, p=."),
    ("ss.Transition", "beta", "Transmission is a rate that reads the infectious state: rate=beta * I."),
    ("ss.Transition", "delay dwell", "Give dur=. A fixed delay is dur=ss.constant(length)."),
    ("ss.Sim", "dur duration n_days n_years end end_day", "Give stop=, the time or the date at which it ends."),
    ("ss.Sim", "N n pop pop_size population n_people", "Give total_pop=; or n_agents=, for agents."),
    ("ss.Sim", "seed random_seed", "Give rand_seed=."),
    ("ss.Sim", "n_runs nsim", "A sim is one run. For many, use sim.run(n_runs=) or ss.parallel."),
    ("ss.Sim", "method engine stochastic", "Give solver='ode', 'binomial', 'tau', 'gillespie' or 'abm'."),
    ("ss.Sim", "integrator substeps", "That is an option of the solver: solver=ss.solvers.ode(...)."),
    ("sim.run", "solver stop rand_seed seed pars verbose", "That belongs to the sim: sim.new(...).run()."),
    ("sim", "save", "Use ss.save(path, sim)."),
    ("sim", "copy", "Use sim.new()."),
    ("sim", "calibrate", "Give data= to the sim, and call sim.fit()."),
    ("ss.State", "infectious susceptible", "The rates say that: in S >> I @ beta * I, I infects S."),
    ("ss.Disease", "states transitions", "Give each transition by a keyword, or a list of them first."),
    ("ss.Delivery", "rate", "For a pace, give capacity=, or declare a transition such as S >> V @ rate."),
    ("ss.Delivery", "efficacy waning sensitivity", "That is the product's: ss.vaccinate(ss.Vaccine(efficacy=0.8))."),
    ("ss.Vaccine", "dur duration", "The time until it is lost is waning=."),
    ("ss.outcome", "p prob rate", "A share multiplies the flow: ss.outcome(0.3 * infection)."),
    ("ss.seasonal", "period phase", "Its period is a year, and peak= is when it is highest."),
    ("ss.MixingPool", "beta", "Give beta to the disease. It is then per contact."),
    ("dur_inf", "gamma recovery_rate", "Give dur_inf=, the mean time infectious, which is 1 / rate."),
    ("dur_exp", "sigma", "Give dur_exp=, the mean time latent, which is 1 / rate."),
    ("who", "where eligibility eligible subset condition", "Say which people by who=."),
    ("when", "start stop end start_year end_year years at t time days", _SPAN),
    ("coverage", "prob p uptake", "The share who are reached is coverage=."),
    ("multiply", "factor scale rel", "A factor is multiply=."),
    ("multiply", "value", "A new value is set=, and a factor is multiply=."),
]

# Names at the top of Starsim, and the advice.
NAMES = [
    ("lognorm_ex lognorm", "Use ss.lognormal(mean, std)."),
    ("lognorm_im", "Use ss.lognormal(mean, std), which takes its own mean and std, not its logarithm's."),
    ("exponential", "Use ss.expon(mean)."),
    ("dur day week month year", "A length of time is ss.days(), ss.weeks(), ss.months() or ss.years()."),
    ("rate per freq", "A rate is ss.perday(), ss.perweek(), ss.permonth() or ss.peryear()."),
    ("date", "Write a date as text, such as '2024-01-31'."),
    ("Infection", "Declare transitions in an ss.Disease, or subclass ss.Module and call self.infect()."),
    ("routine_vx campaign_vx simple_vx", "Use ss.vaccinate(ss.Vaccine(efficacy), when=, coverage=)."),
    ("routine_screening campaign_screening Dx", "Use ss.screen(ss.Diagnostic(sensitivity), when=, coverage=)."),
    ("treat_num Tx", "Use ss.treat(ss.Treatment(cure), capacity=)."),
    ("MFNet MSMNet", "Use ss.SexualNet(between=)."),
    ("Calibration calibrate", "Give data= to the sim, and call sim.fit()."),
    ("Result", "Give an expression to ss.Disease by keyword or, in a module, call self.define_results(name)."),
    ("stratify", "Give stratify= to ss.Sim, or call a disease's stratify()."),
    ("ode binomial tau gillespie abm", "The solvers are in ss.solvers. For the distribution, use ss.binom."),
    ("Measles Cholera HIV Malaria", "Ready-made diseases are in ss.library."),
]


def option_hint(owner: str, name: str, known: Container[str]) -> str | None:
    """Advice on a keyword that the call `owner`, whose own are `known`, does not take."""
    return next(
        (hint for key, names, hint in OPTIONS if (key == owner or key in known) and name in names.split()), None
    )


def name_hint(name: str) -> str | None:
    return next((hint for names, hint in NAMES if name in names.split()), None)
