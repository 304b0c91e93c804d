"""Use a trained scheduler, with its shield, from another program.

python examples/deploy.py RUN_FOLDER
"""

import sys

from scheduling import MACHINES, JobShop

from kbrl_cli import load_agent

agent = load_agent(sys.argv[1])
shop = JobShop()

obs, info = shop.reset(seed=0)
agent.reset()
total = 0.0
for _ in range(shop.max_steps):
    action = agent.act(obs, info)
    print("job {} -> machine {}".format(*divmod(action, MACHINES)))
    obs, reward, done, _, info = shop.step(action)
    total += reward
    if done:
        break
print(f"return {total:.1f}, jobs waiting {obs['waiting'].sum()}, overloaded {info['overloaded']}")
