env: {id: CartPole-v1}
