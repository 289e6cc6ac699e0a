def run_recipe(train): pass
