K = dict(bonus=4.5, mid=1/3, tol=1.0, scale="td", imit=1.0, rehearse=0.25, q=0.2, rule=1, power=2, mask=1, pmid=0.5, z=1.0, fixed=None, cut=1, prior=1.0, shape=0.1, margin=0.1, clone_rl=0)
