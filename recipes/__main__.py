from torchrl_explore.recipes.cli import main

if __name__ == "__main__":
    main()
