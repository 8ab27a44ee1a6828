from probops.backend.settings import config
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.continuous.normal import Normal
from probops.distributions.continuous.student_t import StudentT
from probops.distributions.continuous.uniform import Uniform
from probops.distributions.discrete.binomial import Binomial
