from agent_eval_action.cli.main import main

main()
